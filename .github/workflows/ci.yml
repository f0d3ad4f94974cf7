name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    # Debian, because .ci/run installs its Chromium package.
    container: python:3.15
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run
