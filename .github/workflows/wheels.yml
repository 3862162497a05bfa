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
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: cuda13
            image: nvidia/cuda:13.0.2-devel-ubuntu22.04
            wheels: sm90
          - name: rocm7.2
            image: rocm/dev-ubuntu-22.04:7.2
            wheels: gfx942 gfx950
          - name: rocm10
            image: rocm/pytorch:rocm10.0_ubuntu24.04_py3.12_pytorch_release_2.12.0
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
              make wheels'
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
