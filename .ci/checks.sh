# Sourced by scripts that run all their checks, even if one fails.

failed=()

check() {
  local name=$1 started=$SECONDS
  shift
  echo "== $name"
  "$@" || failed+=("$name")
  echo "== $name took $((SECONDS - started)) s"
}

# Ends the script. The argument says what kind of checks they were.
conclude() {
  if ((${#failed[@]})); then
    printf 'FAILED: %s\n' "${failed[@]}"
    exit 1
  fi
  echo "All $1 passed in $SECONDS s."
  exit 0
}
