# The copying of a migration, as its helper pod runs it. It needs only a POSIX shell and rsync,
# and reports what more it has kept with other tools.
#   copy.sh tools OLD NEW ''       check the image and the node; neither volume is mounted
#   copy.sh empty OLD NEW ''       prove that NEW is empty and no part of OLD. It writes nothing
#   copy.sh first OLD NEW DEPTH    check that the files fit, then copy while the workload runs
#   copy.sh last OLD NEW DEPTH     copy the rest, and verify. DEPTH is contents or metadata
# A line that starts with "volgrow " is for rsync_pod.py. Any other is a tool's own complaint.
set -u
export LC_ALL=C
job=$1 old=$2 new=$3 option=$4
cr=$(printf '\r')
nl='
'
flush=

say() { printf 'volgrow %s\n' "$*"; }
fail() { say "failed $*"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }

# These words reach the pod's status, so they do not depend on its log.
report() {
  say "found $1"
  [ ! -w /dev/termination-log ] || echo "$1" >>/dev/termination-log
}

has_capability() {
  while read -r key value; do
    [ "$key" != CapEff: ] || return $((!(0x$value >> $1 & 1)))
  done </proc/self/status
  return 1
}

# SELinux labels belong to the mount. Any xattr rule replaces rsync's own, which leaves system.* to -A.
# XFS shows each ACL a second time, under trusted.SGI_ACL_.
mirror() {
  rsync -aHAXS --super --numeric-ids --no-human-readable --filter='-x security.selinux' --filter='-x system.*' \
    --filter='-x trusted.SGI_ACL_*' "$@"
}

check_tools() {
  has rsync || fail "the image lacks rsync"
  case $(rsync --version) in
    *"no ACLs"*) fail "the image's rsync was built without ACLs" ;;
    *"no xattrs"*) fail "the image's rsync was built without extended attributes" ;;
    *" version 2."* | *" version 3.0."* | *" version 3.1.0"* | *" version 3.1.1"* | *" version 3.1.2"*)
      fail "the image's rsync is older than 3.1.3" ;;
  esac
  if ! sync -f "$1" 2>/dev/null; then
    flush=--fsync
    rsync --fsync --version >/dev/null 2>&1 || fail "the image has neither sync -f nor rsync 3.2.4, to flush the copy"
  fi
}

# A folder that cannot be listed would look empty.
is_empty() {
  [ -d "$1" ] && [ -r "$1" ] && [ -x "$1" ] || return 1
  for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ -e "$entry" ] || [ -L "$entry" ] || continue
    [ "$entry" = "$1/lost+found" ] && [ ! -L "$entry" ] && is_empty "$entry" || return 1
  done
}

# Two mounts of one network folder have different device numbers, but the same inode number and times.
is_part_of_old() {
  [ "$old" -ef "$new" ] && return 0
  has find && has stat && identity=$(stat -c '%i %y %z' "$new") || return 1
  find "$old" -type d -inum "${identity%% *}" 2>/dev/null | {
    while IFS= read -r folder; do
      [ "$(stat -c '%i %y %z' "$folder")" = "$identity" ] && is_empty "$folder" && exit 0
    done
    exit 1
  }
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

# It compares times to the nanosecond. A file whose time the new filesystem must round is copied every time.
copy_once() {
  {
    mirror --modify-window=-1 --delete-before --info=progress2 "$each_file" $flush "$@" "$old/" "$new/"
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

# rsync makes a hole of every run of zeros. This prints a word for each file that had none, once it has its room again.
fill_holes='
old=$1; shift
stat -c "%b %B %s" "$@" | while read -r blocks unit size; do
  file=$1; shift
  [ $((blocks * unit)) -lt "$size" ] && [ $(($(stat -c "%b * %B" "$old/$file"))) -ge "$size" ] || continue
  fallocate -l "$size" "$file" 2>&1 && echo filled || echo unfilled
done'

keep_allocation() {
  has find && has stat && has fallocate && has sh || return 0
  outcome=$(cd "$new" && find . -type f -exec sh -c "$fill_holes" sh "$old" {} +) || outcome="$outcome unfilled"
  case $outcome in *"No space"* | *"uota exceeded"*) fail "the new volume is full: preallocated files do not fit" ;; esac
  # That has changed their times, and dropped their capabilities.
  [ -z "$outcome" ] || mirror --size-only --modify-window=-1 "$old/" "$new/" || fail "rsync could not copy everything"
  case $outcome in *unfilled*) ;; *) report allocation ;; esac
}

# Lines of FLAGS PATH, without the flags that only say how a filesystem stores a file.
flagged() (
  cd "$1" && shift && find . \( -type f -o -type d \) "$@" -exec lsattr -d {} + 2>/dev/null | while IFS= read -r line; do
    flags=
    for flag in a A C d D i S; do
      case ${line%% *} in *$flag*) flags=$flags$flag ;; esac
    done
    [ -z "$flags" ] || printf '%s %s\n' "$flags" "${line#* }"
  done
)

can_flag() { has find && has lsattr && has chattr && has_capability 9; }

# An earlier run may have set them, and rsync could then not change those files.
clear_flags() {
  can_flag || return 0
  flagged "$new" ! -path "*$nl*" | while IFS= read -r line; do chattr -a -i "$new/${line#* }"; done
}

keep_flags() {
  can_flag && [ -z "$(flagged "$old" -path "*$nl*")" ] || return 0
  flagged "$old" ! -path "*$nl*" | {
    missed=0
    while IFS= read -r line; do
      chattr "+${line%% *}" "$new/${line#* }" && now=$(lsattr -d "$new/${line#* }") || now=
      for flag in a A C d D i S; do
        case ${line%% *} in *$flag*) case ${now%% *} in *$flag*) ;; *) missed=1 ;; esac ;; esac
      done
    done
    exit "$missed"
  } && report flags
}

case $job in
  tools)
    check_tools /proc
    read -r label 2>/dev/null </proc/self/attr/current
    case ${label:-} in *:*:*:s[0-9]*) report selinux ;; esac ;;
  empty)
    is_empty "$new" || fail "the new volume is not empty, and a copy would overwrite what it holds"
    ! is_part_of_old || fail "the new volume is the old one, or a folder in it" ;;
  first)
    check_tools "$new"
    check_fit
    clear_flags
    say "phase copy"
    # Files come and go meanwhile. 24 says only that; 23 may also mean what the new volume cannot hold.
    copy || [ $? = 24 ] || copy || [ $? = 24 ] || fail "rsync could not copy everything"
    flush_copy ;;
  last)
    check_tools "$new"
    say "phase copy"
    clear_flags
    copy || fail "rsync could not copy everything"
    flush_copy
    say "phase verify"
    verify
    ! has_capability 21 || report trusted
    keep_allocation
    keep_flags
    flush_copy ;;
esac
say "phase done"
