"""Lets pnpm work on the user's node_modules where commands have a store of their own, at another path.

pnpm records its store's path in node_modules, and refuses to change packages from any other. So while it does, a
script in front of it has that record name the agent's store, and afterwards the user's again.
"""

import shlex

_SCRIPT = r"""#!{bash}
pnpm={pnpm} users={users}/store/ own={own}/store/
changes_packages=' (add|i|install|it|install-test|rm|remove|un|uninstall|up|update|upgrade|dedupe|prune|rb|rebuild'
changes_packages+='|ln|link|unlink|fetch|patch-commit|patch-remove|approve-builds) '
[[ " $* " =~ $changes_packages ]] || exec "$pnpm" "$@"
rename_store() {{
    local folder=$PWD record text
    while [[ $folder ]]; do
        record=$folder/node_modules/.modules.yaml folder=${{folder%/*}}
        [[ -r $record && -w $record ]] && text=$(<"$record") && [[ $text == *"$1"* ]] &&
            printf '%s\n' "${{text%%"$1"*}}$2${{text#*"$1"}}" > "$record"
    done 2> /dev/null
}}
trap 'rename_store "$own" "$users"' EXIT
rename_store "$users" "$own"
"$pnpm" "$@"
"""


def script(bash: str, pnpm: str, users_home: str, own_home: str) -> str:
    return _SCRIPT.format(bash=bash, pnpm=shlex.quote(pnpm), users=shlex.quote(users_home), own=shlex.quote(own_home))
