# shellcheck shell=bash
# What the scripts share. Source it.
set -euo pipefail

repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
PATH=$PATH:/usr/sbin:/sbin
export PYTHONDONTWRITEBYTECODE=1
# Set here so that it stays the same under sudo.
export RDMA_GUEST_CACHE=${RDMA_GUEST_CACHE:-${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/penstock}

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
print_help() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

usage_error() {
  echo "${0##*/}: $*; see $0 --help" >&2
  exit 2
}

heading() { printf '\n== %s\n' "$*"; }

# Prints the command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || die "'$*' failed:"$'\n'"$output"
}

# Runs a command as root, with the project's settings from the environment.
as_root() {
  if ((EUID == 0)); then
    "$@"
    return
  fi
  command -v sudo >/dev/null || die "'$*' needs root, and sudo is not installed"
  local name settings=()
  for name in "${!PENSTOCK_@}" "${!RDMA_GUEST_@}" {A,UB,T}SAN_OPTIONS PYTHONDONTWRITEBYTECODE TMPDIR; do
    if [[ -v $name ]]; then settings+=("$name=${!name}"); fi
  done
  sudo env "${settings[@]}" "$@"
}

# As as_root, but on a machine without sudo it runs the command as it is.
as_root_if_possible() {
  if command -v sudo >/dev/null; then as_root "$@"; else "$@"; fi
}

# For after a command that wrote there through sudo.
give_back_build_directory() {
  if ((EUID != 0)) && [[ -d $repository/build ]]; then
    as_root_if_possible chown -R "$(id -u):$(id -g)" "$repository/build"
  fi
}

install_packages() { "$repository/scripts/install-packages" "$@"; }

# configure PRESET [CMAKE_ARGUMENT...]. The settings stay in its build directory.
configure() { quietly cmake -S "$repository" --preset "$@"; }

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  configure "$preset"
  ninja -C "$repository/build/$preset" -j "$(nproc)" "$@"
}

# prepare_guest KERNEL
prepare_guest() {
  install_packages guest
  "$repository/scripts/guest/fetch-kernel" "$1" >/dev/null && return
  as_root apt-get -qq update
  "$repository/scripts/guest/fetch-kernel" "$1" >/dev/null
}

# run_stages NAME... calls the function stage_NAME for each, going on after a failure unless the stage is
# one of $essential_stages. It prints how long each took, and exits with 1 if any failed.
run_stages() {
  local name start status outcome summary=() failed=0
  for name; do
    declare -F "stage_$name" >/dev/null || usage_error "there is no stage '$name'"
  done
  for name; do
    heading "${0##*/}: $name"
    start=$SECONDS
    # As part of a condition the stage would run with `set -e` ignored.
    set +e
    (
      set -e
      "stage_$name"
    )
    status=$?
    set -e
    ((status != 130)) || exit 130
    outcome=passed
    ((status == 0)) || outcome=FAILED failed=1
    summary+=("$(printf '%-10s %s in %d s' "$name" $outcome $((SECONDS - start)))")
    echo "${summary[-1]}"
    if ((status != 0)) && [[ " ${essential_stages-} " == *" $name "* ]]; then break; fi
  done
  heading "${0##*/}: summary"
  printf '%s\n' "${summary[@]}"
  exit $failed
}
