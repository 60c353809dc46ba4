-- The twin of _algorithms/token_bucket.py.
local state, _, period, limit, amount = ...
local TAG, LAYOUT, LONGEST_DEBT = 0xF7, '>Bi8i8i8i8', 1e14

local refilled_at, used, progress = now, 0, 0
if #state == 33 and state:byte() == TAG then
  local _, expiry, last_refill, lacked, earlier_progress = struct.unpack(LAYOUT, state)
  if now < expiry then
    refilled_at = max(now, last_refill)
    local gained, rest = multiply_divide(limit, refilled_at - last_refill, period)
    local carried, new_progress = divide(rest + earlier_progress, period)
    if gained + carried < lacked then used, progress = lacked - gained - carried, new_progress end
  end
end

local lacks = bounded(used + amount)
if lacks == used then return used end
if lacks == 0 then return used, '' end
local time_to_fill, rest = multiply_divide(lacks, period, limit)
local expiry = refilled_at + min(time_to_fill + math.ceil((rest - progress) / limit), LONGEST_DEBT)
local ttl = expiry - max(now, refilled_at - period)
return used, struct.pack(LAYOUT, TAG, expiry, refilled_at, lacks, progress), ttl
