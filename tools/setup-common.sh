# shellcheck shell=bash
# Shared by the launcher and the set-up scripts: messages, and installing packages with apt.

# Standard output belongs to the program and to printed results.
say() { printf 'kassay: %s\n' "$*" >&2; }

in_ci() { [[ ${CI:-} == true ]]; }

have() { command -v "$1" >/dev/null; }

# nproc alone obeys OMP_NUM_THREADS, which is meant for the program.
job_count() { echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$(env -u OMP_NUM_THREADS nproc)}"; }

# For a build that stays on this machine. The results have the same bits either way.
vector_option() { echo "-DKASSAY_WIDE_VECTORS=$(grep -qw avx512f /proc/cpuinfo && echo ON || echo OFF)"; }

# Prints a name such as debian-12.
system_name() (
  # shellcheck source=/dev/null
  [[ -r /etc/os-release ]] && source /etc/os-release
  echo "${ID:-unknown}-${VERSION_ID:-unknown}"
)

# The systems whose package names and versions we know.
is_known_system() { [[ $(system_name) =~ ^(debian-12|ubuntu-2[24]\.04)$ ]]; }

# Whether apt has LLVM 19 with its clang.
packages_llvm() { is_known_system && [[ $(system_name) != ubuntu-22.04 ]]; }

# Whether an LLVM that disassembles gfx942 is installed.
have_llvm() { [[ $(/sbin/ldconfig -p) =~ libLLVM(-|\.so\.)(19|2[0-9]) ]]; }

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif ! have sudo; then
    say "installing needs root, and there is no sudo"
    return 1
  elif [[ -t 2 ]]; then
    sudo "$@"
  else
    sudo --non-interactive "$@"
  fi
}

# Short limits, because a node with no network must not hang here.
apt_as_root() {
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 \
    -o Acquire::Retries=1 -o Acquire::http::Timeout=15 "$@" </dev/null >&2
}

apt_update() { say "updating the package lists" && apt_as_root --error-on=any update; }

# Installs those of its arguments that are not installed. The lists are updated only if they do not serve.
apt_install() {
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  as_root true || return
  local install=(install -y --no-install-recommends --no-remove "${missing[@]}")
  if apt-get --simulate "${install[@]}" &>/dev/null && apt_as_root "${install[@]}"; then
    return 0
  fi
  # One dead third-party source fails the update and still leaves usable lists.
  apt_update || true
  apt_as_root "${install[@]}"
}
