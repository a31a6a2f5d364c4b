name: modeseek
display_name: modeseek
contributions:
  commands:
    - id: modeseek.reader_for
      title: Open a modeseek store
      python_name: modeseek.view.plugin.launch:reader_for
  readers:
    - command: modeseek.reader_for
      filename_patterns: ["*.zarr", "*.zip"]
      accepts_directories: true
