version: 1.0.0
owner: operations@example.com
columns:
  carrier: {type: string, pattern: '[A-Z0-9]{2}'}
  name: {type: string}
key: [carrier]
