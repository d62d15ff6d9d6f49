version: "0.1.0"
description: "Kalman filters in one C99 header: no heap, any size, float or double."
license: MIT
files:
  exclude:
    - "bench/**/*"
    - "examples/**/*"
    - "src/**/*"
    - "tests/**/*"
    - "tools/**/*"
