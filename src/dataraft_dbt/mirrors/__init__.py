"""A lake's releases as Parquet files, in a folder or a bucket: writing them, and reading them."""
