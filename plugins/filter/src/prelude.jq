# What Headrace adds to jaq's definitions, and where it prefers jq's behaviour.

def tombstone: "\u0000tombstone" | tobytes;

# jaq's own moves an object's last member into the gap.
def delpaths($paths):
  . as $whole
  | def from_start: reduce .[] as $step ([];
      . as $before | . + [$step | if isnumber and . < 0 then . + ($whole | getpath($before) | length) | if . < 0 then $step else . end else . end]);
  reduce ($paths | map(from_start) | unique | reverse[]) as $path (.;
    if $path == [] then null
    elif getpath($path[:-1]) == null then .
    else $path[-1] as $last | getpath($path[:-1]) |=
      if isobject then without_member($last)
      elif isarray and ($last | isnumber) and ($last < 0 or $last >= length) then .
      else .[$last] |= empty
      end
    end);
def del(f): delpaths([path(f)]);

def IN(values): . as $value | any(values; . == $value);
def join($separator): map(if . == null then "" end) | [.[] | $separator, tostring][1:] | add // "";

def cell(f): if isstring then f elif . == null then "" elif . < [] then tostring else error("\(.) is not valid in a row") end;
def @csv: map(cell("\"\(. / "\"" | join("\"\""))\"")) | join(",");
def @tsv:
  map(cell(reduce (["\\", "\\\\"], ["\t", "\\t"], ["\n", "\\n"], ["\r", "\\r"]) as [$raw, $escaped] (.; . / $raw | join($escaped))))
  | join("\t");
