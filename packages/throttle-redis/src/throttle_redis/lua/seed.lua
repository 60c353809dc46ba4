-- The Lua implementation of a seed. It returns the state that the log starts from, and the least
-- time for which to keep the log.
local TAG, WINDOW_TAG, STEPS = 0xF6, 0xC1, 16
if not (#seed == 11 or #seed == 25) or seed:byte() ~= WINDOW_TAG then return state end
local expiry, current, previous = struct.unpack(#seed == 11 and '>xi8BB' or '>xi8i8i8', seed)
if now >= expiry then return state end
local start = expiry - 2 * period
if now >= start + period then start, current, previous = start + period, 0, current end
local faded = multiply_divide(previous, period - max(now - start, 1), period)
if faded + current == 0 then return state end
local life = min(start + 2 * period - now, 2 * period)
if #state > 9 and #state % 16 == 9 and state:byte() == TAG then return state, life end
local times, shares = {}, {}
for _, part in ipairs({ { faded, now - period, start }, { current, start, now } }) do
  local units, first, last = unpack(part)
  for step = 1, STEPS do
    local time = min(first + math.ceil(max(last - first, 0) * step / STEPS), now)
    local share = multiply_divide(units, step, STEPS) - multiply_divide(units, step - 1, STEPS)
    if share > 0 then
      if not shares[time] then times[#times + 1] = time end
      shares[time] = (shares[time] or 0) + share
    end
  end
end
local pieces = { struct.pack('>Bi8', TAG, times[#times] + period) }
for n, time in ipairs(times) do pieces[n + 1] = struct.pack('>i8i8', time, shares[time]) end
return table.concat(pieces), life
