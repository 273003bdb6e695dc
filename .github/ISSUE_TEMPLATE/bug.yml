name: Bug report
description: A wrong result, an error, or a program that detops makes slower.
body:
  - type: textarea
    attributes:
      label: What happened, and what did you expect?
      description: Say whether it also happens without detops.
    validations:
      required: true
  - type: textarea
    attributes:
      label: The smallest program that shows it
      render: python
  - type: textarea
    attributes:
      label: The output of `detops`
      render: text
    validations:
      required: true
  - type: textarea
    attributes:
      label: The output of `detops check`
      render: text
    validations:
      required: true
