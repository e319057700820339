# The compiler of a sanitized build: `sh cc.sh CHECKS INSTRUCTION_SET [gcc's arguments]`.
checks=$1 loaded=$2
shift 2
unset LD_PRELOAD

for argument; do
    case $argument in
    *._loops.*_"$loaded".o) ;;
    # The loops of other instruction sets are never loaded.
    *._loops.*.o) [ "$previous" = -o ] && exec gcc -c -x c /dev/null -o "$argument" ;;
    esac
    previous=$argument
done
# -O1 compiles several times as fast as -O3.
exec gcc "$@" -fsanitize="$checks" -fno-omit-frame-pointer -O1 -g1
