-- throttle_core's `advance`, run inside Redis. Its twin is _sliding_window.py with _batch.py, and
-- tests hold the two equal. It makes the writes and returns the states as they were before, each
-- behind a length byte; Python works out the rest from those.
--
-- ARGV[1] packs one change for each key, and then the time. Numbers here are doubles, exact only
-- below 2^53. An error does not undo earlier writes, so all reading comes first.

local SPEND, SETTLE, BAN, UNBAN = 0, 2, 3, 4
local COUNTS_TAG, MARK_TAG = 0xC1, 0xF5
local SMALL, LARGE = '>Bi8BB', '>Bi8i8i8'
local MAX_COUNT = 1e15
local max, min, fmod = math.max, math.min, math.fmod
local now, position = struct.unpack('<d', ARGV[1], #ARGV[1] - 7), 1

-- floor(count * part / period). The product can pass 2^53, so `part` is taken in two halves.
local function share(count, part, period)
  local function divide(a, b)
    local rest = fmod(a, b)
    return (a - rest) / b, rest
  end
  local whole, rest = divide(count, period)
  local high, low = divide(part, 2 ^ 17)
  local upper, carried = divide(rest * high, period)
  return whole * part + upper * 2 ^ 17 + divide(carried * 2 ^ 17 + rest * low, period)
end

local function slide(state, period, keep)
  if #state <= 9 then return now, 0, 0, 0 end
  local _, expiry, current, previous = struct.unpack(#state == 11 and SMALL or LARGE, state)
  if now >= expiry then return now, 0, 0, 0 end
  local start = expiry - 2 * period
  if now >= start + period then start, current, previous = start + period, 0, current end
  local used = current
  if previous ~= 0 then used = used + share(previous, period - max(now - start, 1), period) end
  if used ~= 0 or start - period == keep then return start, current, previous, used end
  return max(now, start), 0, 0, 0
end

local function counts(period, start, current, previous)
  local expiry = start + 2 * period
  local layout = max(current, previous) < 256 and SMALL or LARGE
  return struct.pack(layout, COUNTS_TAG, expiry, current, previous), expiry - max(now, start)
end

-- MGET, unlike GET, takes a key of another type for a missing one.
local states = redis.call('MGET', unpack(KEYS))
local writes, refusing, admitted, before = {}, {}, true, ''
for i = 1, #KEYS do
  local state = states[i] or ''
  local tag = state:byte()
  local is_counts = (#state == 11 or #state == 25) and tag == COUNTS_TAG
  if not (is_counts or #state == 9 and tag == MARK_TAG) then state = '' end
  before = before .. string.char(#state) .. state

  local kind, dry_run, rule, period, limit, amount, window
  kind, dry_run, rule, period, limit, amount, window, position =
    struct.unpack('<BBHdddd', ARGV[1], position)
  local fits, new_state, ttl = true, nil, 0
  if kind == BAN then
    fits = #state ~= 9 or struct.unpack('>xi8', state) <= now
    if fits and period ~= 0 then
      new_state, ttl = struct.pack('>Bi8', MARK_TAG, now + period), period
    end
  elseif kind == UNBAN then
    if #state == 9 and struct.unpack('>xi8', state) > now then new_state = '' end
  elseif kind == SETTLE then
    local start, current, previous = slide(state, period, window)
    local total = current + previous
    if window == start - period then
      previous = min(max(previous + amount, 0), MAX_COUNT)
    elseif window == start or amount > 0 then
      current = min(max(current + amount, 0), MAX_COUNT)
    end
    if current + previous ~= total then
      new_state, ttl = counts(period, start, current, previous)
      if current + previous == 0 then ttl = 0 end
    end
  elseif amount ~= 0 then
    local start, current, previous, used = slide(state, period)
    fits = used + amount <= limit
    if kind == SPEND then new_state, ttl = counts(period, start, current + amount, previous) end
  end
  if not fits then
    refusing[rule] = true
    admitted = admitted and dry_run == 1
  end
  if new_state then writes[#writes + 1] = { KEYS[i], new_state, ttl, kind, rule } end
end

for _, write in ipairs(writes) do
  local key, state, ttl, kind, rule = write[1], write[2], write[3], write[4], write[5]
  if ttl == 0 then
    redis.call('DEL', key)
  elseif kind == SETTLE
    or kind == BAN and refusing[rule]
    or kind == SPEND and admitted and not refusing[rule]
  then
    -- A state outlives a very short period, in case a server's clock lags behind Redis's.
    redis.call('SET', key, state, 'PX', string.format('%d', max(ttl, 1000)))
  end
end
return before
