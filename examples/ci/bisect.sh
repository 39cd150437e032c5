#!/usr/bin/env bash
# For `git bisect run`. Keep a copy outside the repository, where a checkout cannot remove it.
#
#   bisect.sh 'BUILD COMMAND' verify ARGUMENTS...
#
# A commit that does not build, or in which nothing could be verified, is skipped.
(($# >= 2)) || { echo "usage: bisect.sh 'BUILD COMMAND' verify ARGUMENTS..." >&2 && exit 255; }
bash -c "$1" || exit 125
"${@:2}"
case $? in
  0) exit 0 ;;
  1) exit 1 ;;
  3) exit 125 ;;
  *) exit 255 ;; # Bad usage or an interrupt says nothing about the commit: stop.
esac
