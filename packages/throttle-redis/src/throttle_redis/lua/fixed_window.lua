-- The Lua implementation of the fixed window and of the calendar.
local tag, ends, grace = 0xF8, now + period, 0
-- Lua knows no time zones, so Python sends the end of the calendar's period.
if algorithm == CALENDAR then tag, ends, grace = 0xF9, extra, 60000 end

local used = 0
if #state == 17 and state:byte() == tag then
  local _, expiry, count = struct.unpack('>Bi8i8', state)
  if now < expiry then ends, used = expiry, count end
end

local count = used
if not settles or window == ends or amount > 0 then count = bounded(used + amount) end
if count == used then return used end
if count == 0 then return used, '' end
return used, struct.pack('>Bi8i8', tag, ends, count), min(ends - now, 2 * period) + grace
