# Apply the patch on standard input to the folder $1: all of it, or none.
set -euo pipefail
cd -- "$1"
patch=$(mktemp)
cat >"$patch"
# Beneath a repository's top, git would silently skip the paths that it takes to lie outside.
export GIT_CEILING_DIRECTORIES=${PWD%/*}
options=(--whitespace=nowarn)
apply() { git apply "${options[@]}" "$@" "$patch"; }

# Models often miscount a hunk's lines. But recounting misreads some patches that are right.
apply --numstat &>/dev/null || options+=(--recount)
apply --check
# git removes every old file before it writes any new one, and stops at the first refusal.
# In reverse, it also lists the old names of files that are renamed.
{ apply --numstat -z; apply --numstat -z --reverse; } | while IFS= read -rd '' entry; do
    file=./${entry#*$'\t'*$'\t'}
    # A bare "copy from .env" would publish what the author may not see, with no hunk to notice.
    if [[ ${file##*/} =~ ^\.env($|\.) && ! $file =~ \.(example|sample|template)$ ]]; then
        echo "${file#./} may hold secrets, and no suggestion may touch it" >&2
        exit 1
    fi
    folder=${file%/*}
    while [[ ! -e $folder ]]; do folder=${folder%/*}; done
    # A guarded folder is a mount with agentd's marker in it. A write there would only be held.
    top=$folder
    until [[ $top == . || -d $top/.agentd ]]; do top=${top%/*}; done
    if [[ ! -w $folder || $top != . ]] || mountpoint -q "$file"; then
        echo "${file#./} is guarded or read-only" >&2
        exit 1
    fi
done
apply
