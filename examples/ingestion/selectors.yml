selectors:
  - name: nightly
    definition: tag:nightly
