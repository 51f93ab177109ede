# shellcheck shell=bash
# Completion of penstock(1). With no suggestion of its own it leaves file names to the shell.

_penstock() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command='' words='' i
  local commands='status wait ls put get verify sum publish discard forget retry pause resume acknowledge metrics
    doctor bench keygen'
  for ((i = 1; i < COMP_CWORD; i++)); do
    case ${COMP_WORDS[i]} in
      --socket | =) [[ ${COMP_WORDS[i + 1]} == = ]] || ((i++)) ;;
      -*) ;;
      *) command=${COMP_WORDS[i]} && break ;;
    esac
  done

  if [[ $previous == --state ]]; then
    words='writing queued sending delivered blocked held lost'
  elif [[ $current == -* ]]; then
    case $command in
      '') words='--version' ;;
      status) words='--json --watch' ;;
      wait) words='--strict --timeout' ;;
      ls) words='--json --state' ;;
      put) words='--recursive --parents --remove-source --timeout --verbose' ;;
      get) words='--recursive --parents --timeout --verbose' ;;
      verify) words='--timeout --verbose' ;;
      forget) words='--older-than' ;;
      bench) words='--size --json' ;;
      doctor) words='--config' ;;
    esac
    words+=' --socket --help'
  elif [[ ! $command && $previous != --socket && $previous != = ]]; then
    words=$commands
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _penstock penstock
