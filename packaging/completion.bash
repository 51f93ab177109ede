# shellcheck shell=bash
# Completion of penstock(1). With no suggestion of its own it leaves file names to the shell.

_penstock() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command='' words='' i
  local commands='status wait ls put get serve verify sum manifest publish discard forget retry pause resume
    acknowledge metrics doctor bench keygen'
  for ((i = 1; i < COMP_CWORD; i++)); do
    case ${COMP_WORDS[i]} in
      --socket | =) [[ ${COMP_WORDS[i + 1]} == = ]] || ((i++)) ;;
      -*) ;;
      *) command=${COMP_WORDS[i]} && break ;;
    esac
  done

  if [[ $previous == --state ]]; then
    words='writing queued sending delivered blocked held lost'
  elif [[ $previous == --checksum ]]; then
    words='adler32 crc32c md5 sha256 xxh128'
  elif [[ $current == -* ]]; then
    case $command in
      '') words='--version' ;;
      status) words='--json --watch' ;;
      wait) words='--json --strict --timeout' ;;
      ls) words='--json --state' ;;
      put) words='--json --recursive --parents --remove-source --timeout --verbose --update --dry-run --exclude
        --files-from --from0 --watch --min-age --key --encrypt --checksum' ;;
      get) words='--json --recursive --parents --timeout --verbose --key --encrypt' ;;
      serve) words='--key --listen --encrypt' ;;
      verify) words='--json --timeout --verbose --checksum' ;;
      sum | manifest) words='--json --checksum' ;;
      publish | discard | retry) words='--json' ;;
      forget) words='--json --older-than' ;;
      bench) words='--size --json' ;;
      doctor) words='--json --config' ;;
    esac
    words+=' --socket --help'
  elif [[ ! $command && $previous != --socket && $previous != = ]]; then
    words=$commands
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _penstock penstock
