"""A mirror: releases as Parquet files in a folder or on S3, read as if it were a lake."""
