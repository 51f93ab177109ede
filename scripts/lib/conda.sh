# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets the repository.
# Builds with a compiler and libraries from conda-forge. Source it after common.sh.

# conda_environment DIRECTORY ARGUMENT... makes it with `micromamba create`, unless it was made from the same
# arguments and files.
conda_environment() {
  local directory=$1 argument recipe
  shift
  command -v micromamba >/dev/null ||
    die "this needs micromamba, for conda-forge's compiler and libraries. Install it, and put it on PATH."
  recipe=$(for argument; do if [[ -f $argument ]]; then cat "$argument"; else echo "$argument"; fi; done)
  [[ ! -f $directory/recipe || $(<"$directory/recipe") != "$recipe" ]] || return 0
  rm -rf "$directory"
  micromamba create --yes --quiet --prefix "$directory" --override-channels --channel conda-forge "$@"
  echo "$recipe" >"$directory/recipe"
}

# build_with ENVIRONMENT BUILD_DIRECTORY [CMAKE_ARGUMENT...] sees none of this machine's libraries.
build_with() {
  local tools=$1 directory=$2
  shift 2
  (
    export PATH=$tools/bin:$PATH PKG_CONFIG_LIBDIR=$tools/lib/pkgconfig:$tools/share/pkgconfig
    quietly cmake -S "$repository" -B "$directory" -G Ninja -DCMAKE_PREFIX_PATH="$tools" \
      -DCMAKE_C_COMPILER=x86_64-conda-linux-gnu-gcc -DCMAKE_CXX_COMPILER=x86_64-conda-linux-gnu-g++ \
      -DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF -DCMAKE_CXX_FLAGS="-ffile-prefix-map=$repository=." "$@"
    ninja -C "$directory" -j "$(nproc)"
  )
}
