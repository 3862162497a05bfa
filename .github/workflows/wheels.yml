name: wheels

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        # The images are Ubuntu 22.04. The headers of 24.04 bind symbols that are too new for a
        # release wheel.
        include:
          - name: cuda13
            runner: ubuntu-24.04
            image: nvidia/cuda:13.0.2-devel-ubuntu22.04
            wheels: sm90 cuda
          - name: cuda13-aarch64
            runner: ubuntu-24.04-arm
            image: nvidia/cuda:13.0.2-devel-ubuntu22.04
            wheels: cuda
          - name: rocm7.2
            runner: ubuntu-24.04
            image: rocm/dev-ubuntu-22.04:7.2
            wheels: gfx942 gfx950
          - name: rocm10
            runner: ubuntu-24.04
            image: rocm/dev-ubuntu-22.04:10.0.0-full
            wheels: gfx942 gfx950
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # A job's `container` would be pulled before any step could make room for it.
      - name: Make room for the image
        run: sudo rm -rf /opt/hostedtoolcache /usr/local/.ghcup /usr/local/lib/android /usr/share/dotnet
      - name: Build and audit
        env:
          IMAGE: ${{ matrix.image }}
          WHEELS: ${{ matrix.wheels }}
        run: |
          docker run --rm --env WHEELS --env CXX=g++-12 --volume "$PWD:/src" --workdir /src \
            --entrypoint bash "$IMAGE" -ec '
              apt-get update -qq
              apt-get install -qq --yes --no-install-recommends g++-12 make python3-venv
              make release-wheels'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist/*.whl
          if-no-files-found: error

  release:
    if: startsWith(github.ref, 'refs/tags/')
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Attach the wheels to the tag's release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          gh release upload "$GITHUB_REF_NAME" dist/*.whl --clobber
