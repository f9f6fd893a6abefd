# Shared by the scripts. Everything here prints to standard error, so that a command's own output stays clean.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
cmake_options=()
libraries=(libfmt-dev libcli11-dev nlohmann-json3-dev libeigen3-dev libsqlite3-dev libyaml-cpp-dev libcsv-dev
  libcpuinfo-dev)

# in_turn COMMAND...: scripts may run side by side, but only one at a time installs or builds.
in_turn() { flock --close "$root/scripts/common.sh" "$@"; }

# need PACKAGE...: installs those that are missing on Debian or Ubuntu. Elsewhere it names them.
need() {
  if ! command -v apt-get >/dev/null; then
    elsewhere+=("$@")
    return
  fi
  local missing=() package as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  in_turn "${as_root[@]}" apt-get update -qq >&2 || true # one broken source need not stop the install
  in_turn "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 || {
    echo "Could not install ${missing[*]}. Debian 12 and Ubuntu 24.04, or later, have them all." >&2
    exit 2
  }
}

# build_targets ON|OFF [TARGET...]: configures, with or without the tests, and builds. ON stays on once given.
build_targets() {
  local options=()
  [[ $1 == ON || ! -f $build/CMakeCache.txt ]] && options+=("-DKERNWRIGHT_TESTS=$1")
  [[ -n ${CI:-} ]] && options+=(-DKERNWRIGHT_WERROR=ON)
  options+=("${cmake_options[@]}")
  [[ -n ${KERNWRIGHT_PYPTO_SOURCE:-} ]] && options+=("-DKERNWRIGHT_PYPTO_SOURCE=$KERNWRIGHT_PYPTO_SOURCE")
  [[ -f $build/CMakeCache.txt ]] || options+=(-G Ninja)
  shift
  need g++ cmake ninja-build llvm-19-dev libzstd-dev "${libraries[@]}"
  if ((${#options[@]} > 0)) || [[ ! -f $build/build.ninja ]]; then
    in_turn cmake -S "$root" -B "$build" --log-level=WARNING "${options[@]}" >/dev/null || {
      [[ -z ${elsewhere[*]:-} ]] || echo "Install your system's versions of these Debian packages: ${elsewhere[*]}" >&2
      exit 2
    }
  fi
  in_turn cmake --build "$build" --parallel "$(nproc)" --target "${@:-all}" >&2
}

# The checks build the library several times: with the tests, in a wheel, and without LLVM.
share_objects() {
  need ccache
  export CC=${CC:-cc} CXX=${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_DIR=$build/ccache
  export CCACHE_BASEDIR=$build    # so that a batch of files has the same name in every build folder
  export CCACHE_SLOPPINESS=locale # where there is no locale, pip sets one
}

# Makes $build/venv, with the Python tools for tests and linters, and has the next build make the package for it.
python_tools() {
  need python3 python3-venv python3-dev zlib1g-dev
  cmake_options+=(-DKERNWRIGHT_PYTHON=ON "-DPython_EXECUTABLE=$build/venv/bin/python")
  cmp -s "$root/requirements-dev.txt" "$build/venv/installed" && return
  python3 -m venv "$build/venv"
  "$build/venv/bin/pip" install --quiet --disable-pip-version-check -r "$root/requirements-dev.txt" >&2
  cp "$root/requirements-dev.txt" "$build/venv/installed"
}

# Sets $python to an interpreter that has PyTorch: the one that PYTHON names, or else one that is set up in build/.
python_with_torch() {
  python=${PYTHON:-$build/peer/bin/python}
  if [[ -n ${PYTHON:-} ]] || "$python" -c 'import torch' 2>/dev/null; then
    return
  elif command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$build/peer" --channel conda-forge python=3.12 pip pytorch-cpu numpy onednn >&2
  else
    need python3 python3-venv python3-dev
    python3 -m venv "$build/peer"
    "$python" -m pip install --quiet torch numpy >&2 # several gigabytes, with its GPU libraries
  fi
}

# python_over_torch FOLDER: makes an environment there that sees the packages of that interpreter, and sets $python.
python_over_torch() {
  local packages='import sysconfig; print(sysconfig.get_path("purelib"))'
  python_with_torch
  "$python" -m venv "$1"
  "$python" -c "$packages" >"$("$1/bin/python" -c "$packages")/torch.pth"
  python=$1/bin/python
}

# The peers allocate their results. Without this, page faults would be most of their time on memory-bound work.
keep_allocator_warm() { export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=17179869184; }

# Sets $python to an interpreter with the package and all its peers.
python_for_benchmarks() {
  need python3-dev zlib1g-dev
  share_objects
  build_targets OFF kernwright_build_id
  python_over_torch "$build/bench-env"
  "$python" -m pip install --quiet --disable-pip-version-check "$root" transformers gguf onnx onnxruntime halide \
    matplotlib einops triton==3.8.0 >&2
  # With their dependencies, a PyTorch for an accelerator would come too.
  "$python" -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    liger-kernel==0.8.7 fla-core==0.6.2 vllm-ascend==0.23.0 >&2
  keep_allocator_warm
}
