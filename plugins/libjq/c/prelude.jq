# Headrace's own functions that are written in jq. Those that start with `_` are in src/functions.rs.

def localtime($zone): . + _zone_offset($zone) | gmtime;
def mktime($zone): mktime | _from_wall_clock($zone);
def strftime($format; $zone): if type == "array" then mktime($zone) end | _strftime_in_zone($format; $zone);
