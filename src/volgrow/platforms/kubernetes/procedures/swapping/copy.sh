# The copying of a migration, as its helper pod runs it. It needs only a POSIX shell and rsync.
#   copy.sh first OLD NEW FRESHNESS    check, then copy while the workload runs. FRESHNESS is new or unknown
#   copy.sh check OLD NEW FRESHNESS    only check; OLD is not mounted
#   copy.sh last OLD NEW DEPTH         copy the rest, and verify. DEPTH is contents or metadata
# A line that starts with "volgrow " is for copying.py. Any other is a tool's own complaint.
set -u
export LC_ALL=C
job=$1 old=$2 new=$3 option=$4
cr=$(printf '\r')
flush=

say() { printf 'volgrow %s\n' "$*"; }
fail() { say "failed $*"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }

# SELinux labels belong to the mount. Any xattr rule replaces rsync's own, which leaves system.* to -A.
mirror() {
  rsync -aHAXS --super --numeric-ids --no-human-readable --filter='-x security.selinux' --filter='-x system.*' "$@"
}

check_tools() {
  has rsync || fail "the image lacks rsync"
  case $(rsync --version) in
    *"no ACLs"*) fail "the image's rsync was built without ACLs" ;;
    *"no xattrs"*) fail "the image's rsync was built without extended attributes" ;;
    *" version 2."* | *" version 3.0."* | *" version 3.1.0"* | *" version 3.1.1"* | *" version 3.1.2"*)
      fail "the image's rsync is older than 3.1.3" ;;
  esac
  if ! sync -f "$new" 2>/dev/null; then
    flush=--fsync
    rsync --fsync --version >/dev/null 2>&1 || fail "the image has neither sync -f nor rsync 3.2.4, to flush the copy"
  fi
}

check_empty() {
  for entry in "$new"/* "$new"/.[!.]* "$new"/..?*; do
    if [ "$entry" != "$new/lost+found" ] && { [ -e "$entry" ] || [ -L "$entry" ]; }; then
      fail "the new PVC was bound to an existing PV that is not empty, and a copy would overwrite it"
    fi
  done
}

# The second may be followed by other text.
smaller() {
  set -- "$1" "${2%%[!0-9]*}"
  echo $((${2:-$1} < $1 ? ${2:-$1} : $1))
}

# Where the image cannot measure, the copy itself finds out, and the workload is still running then.
check_fit() {
  has du && has stat || return 0
  set -- $(du -sk "$old" 2>/dev/null) && [ $# = 2 ] || return 0
  needed=$(($1 * 1024))
  set -- $(du -sk "$new") $(stat -f -c '%S %a %c %d' "$new") $(stat -f -c '%c %d' "$old") && [ $# = 8 ] || return 0
  room=$(($1 * 1024 + $3 * $4))
  inodes=$5 files=$(($7 - $8))
  [ "$inodes" -gt 0 ] || inodes=$files
  [ "$needed" -gt "$room" ] || [ "$files" -gt "$inodes" ] || return 0
  # Those figures include space that XFS has set aside, and other volumes' files on a shared filesystem.
  counts=$(rsync -a --dry-run --stats --no-human-readable "$old/" "$new/")
  needed=$(smaller "$needed" "${counts#*Total file size: }") files=$(smaller "$files" "${counts#*Number of files: }")
  [ "$needed" -le "$room" ] || { say "bytes $needed $room"; exit 1; }
  [ "$files" -le "$inodes" ] || { say "inodes $files $inodes"; exit 1; }
}

# rsync ends a progress line with a carriage return, and a container's log waits for a newline.
if echo x | read -r -d x line 2>/dev/null; then
  next_line() { IFS= read -r -d "$cr" line; }
  each_file=--no-verbose
else
  next_line() { IFS= read -r line && line=${line%"$cr"} && line=${line##*"$cr"}; }
  each_file=--out-format=.
fi

report_progress() {
  status=1 shown= skipped=0
  while next_line; do
    case $line in
      status=*) status=${line#status=} ;;
      *%*)
        set -- $line
        skipped=$((skipped + 1))
        # A line with no count of files comes once a second, from within a large one.
        if [ "$2" != "$shown" ] || [ $# = 4 ] || [ "$skipped" -ge 1000 ]; then
          say "progress $1 ${2%\%}"
          shown=$2 skipped=0
        fi ;;
    esac
  done
  return "$status"
}

copy_once() {
  {
    mirror --delete-before --info=progress2 "$each_file" $flush "$@" "$old/" "$new/"
    printf '\rstatus=%s\r\n' "$?"
  } | report_progress
}

copy() {
  copy_once
  status=$?
  # A changed file needs room twice. Writing in place does not, and the verification mends what it does to hard links.
  [ "$status" != 11 ] || { copy_once --inplace; status=$?; }
  [ "$status" != 11 ] || fail "the new volume is full, or cannot be written"
  return "$status"
}

flush_copy() { [ -n "$flush" ] || sync -f "$new" || fail "the copy could not be flushed to the new volume"; }

# From rsync's list of changes to a list for --from0. It writes an unprintable byte as \#ooo.
names() {
  while IFS= read -r line; do
    case $line in '' | '*deleting'*) continue ;; esac
    name=./${line#* ./}
    while head=${name%%\\#[0-7][0-7][0-7]*}; [ "$head" != "$name" ]; do
      name=${name#"$head"??}
      rest=${name#???}
      printf "%s\\${name%"$rest"}" "$head"
      name=$rest
    done
    printf '%s\0' "$name"
  done
}

compare() { mirror --dry-run --out-format='%i ./%n' "$@"; }

# rsync never separates files that are linked only in the copy, and sees them only when it looks the other way.
stale_links() {
  reversed=$(compare "$new/" "$old/") || return 1
  printf '%s\n' "$reversed" | while IFS= read -r line; do
    case $line in h*) printf '%s\n' "$line" ;; esac
  done
}

find_differences() {
  differing=$(compare --delete "$@" "$old/" "$new/" && stale_links) || fail "the two volumes could not be compared"
}

verify() {
  if [ "$option" = contents ]; then find_differences --checksum; else find_differences; fi
  [ -n "$differing" ] || return 0
  say "phase repair"
  repaired=$differing
  printf '%s\n' "$repaired" | names | mirror --ignore-times $flush --from0 --files-from=- "$old/" "$new/" && copy ||
    fail "what differed could not be copied again"
  flush_copy
  find_differences
  differing=$differing$(printf '%s\n' "$repaired" | names | compare --checksum --from0 --files-from=- "$old/" "$new/") ||
    fail "the two volumes could not be compared"
  [ -z "$differing" ] || {
    printf '%s\n' "$differing" | { IFS= read -r line; fail "the copy still differs, as in: $line"; }
    exit 1
  }
}

check_tools
case $job in
  check | first)
    [ "$option" = new ] || check_empty
    [ "$job" = first ] || { say "phase done"; exit 0; }
    check_fit
    say "phase copy"
    # Files come and go meanwhile. 24 says only that; 23 may also mean what the new volume cannot hold.
    copy || [ $? = 24 ] || copy || [ $? = 24 ] || fail "rsync could not copy everything"
    flush_copy ;;
  last)
    say "phase copy"
    copy || fail "rsync could not copy everything"
    flush_copy
    say "phase verify"
    verify ;;
esac
say "phase done"
