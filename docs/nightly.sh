#!/bin/sh
# The nightly loop: alert on one day's surprising rows, then add the day to the history.
#
#     nightly.sh LAKE WORK DAY        for example: nightly.sh /data/sales /var/lib/sales 2026-03-14
#
# It reads LAKE/day=DAY, and writes WORK/alerts/DAY.csv and WORK/fits/DAY.parquet.
# After a failure at any point, run it again.
set -eu
usage='usage: nightly.sh LAKE WORK YYYY-MM-DD'
lake=${1:?$usage} work=${2:?$usage} day=${3:?$usage}
rows=$lake/day=$day alerts=$work/alerts/$day.csv fit=$work/fits/$day.parquet

# A finished day stays as it is: by now the state may hold later days.
[ ! -e "$fit" ] || exit 0
mkdir -p "$work/alerts" "$work/fits"

# A spike that is in the fit hides itself, so score against the latest fit from before this day.
previous=
for file in "$work"/fits/*.parquet; do
    if [ -e "$file" ] && expr "${file##*/}" \< "$day" >/dev/null; then previous=$file; fi
done
if [ -z "$previous" ]; then
    : >>"$alerts" # The first night has nothing to compare with.
elif [ ! -e "$alerts" ]; then
    groupbayes score "$rows" --fit "$previous" --below 0.001 -o "$alerts"
fi

# The state counts each file once, however often this runs. The fit gets its name last, to mark the day as finished.
groupbayes fit "$rows" --by store --value units --state "$work/state.parquet" --calibrate -o "$work/next-$day.parquet"
mv "$work/next-$day.parquet" "$fit"
