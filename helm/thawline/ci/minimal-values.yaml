# One pod with a volume, and no object store.
auth:
  existingSecret: thawline-keys
