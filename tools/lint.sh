#!/usr/bin/env bash
# Run by `./tdslw lint`, after a build: clang-tidy needs its compile commands and generated headers.
set -euo pipefail

# Files that git tracks or could track. The folders in test/golden hold generated code.
sources() {
  git ls-files -z --cached --others --exclude-standard -- "$@" ':!:test/golden/*/*'
}

sources '*.h' '*.cc' '*.cuh' '*.cu' | xargs -0 clang-format --dry-run --Werror

ruff check --quiet
ruff format --check --quiet
sources '*.py' ':!:test' | xargs -0 --no-run-if-empty mypy --strict

toolchain=$PWD/.pixi/envs/default
tidy=(clang-tidy --quiet --extra-arg="--gcc-toolchain=$toolchain"
  --extra-arg="--sysroot=$toolchain/x86_64-conda-linux-gnu/sysroot")
sources '*.cc' '*.cu' | xargs -0 -n 1 -P "$(nproc)" "${tidy[@]}" -p build

# The device helpers are templates, so they are checked through generated code, on the emulator's
# headers. Its mesh is a static vector.
cuda=$toolchain/targets/x86_64-linux/include
"${tidy[@]}" --checks=-bugprone-throwing-static-initialization test/golden/*/*.cu -- \
  -x c++ -std=c++20 -I. -Iruntime/emulator/include \
  -isystem "$cuda" -isystem "$cuda/cccl" -isystem "$toolchain/include"
