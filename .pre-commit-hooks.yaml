- id: validate-gate
  name: kernel-validator
  description: Audits the GPU kernels that a commit changes.
  entry: validate gate --since HEAD
  language: python
  pass_filenames: false
  always_run: true
