- id: repro-check
  name: repro check
  description: Find faults in scripts that launch training
  entry: repro check --static --each
  language: python
  types: [shell]
  exclude_types: [zsh]
  # It runs the scripts side by side itself.
  require_serial: true
