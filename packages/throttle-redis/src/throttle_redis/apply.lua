-- throttle_core's `advance`, run inside Redis. Its twin is _sliding_window.py with _batch.py, and
-- tests hold the two equal. It makes the writes and returns the states as they were before, each
-- behind a length byte; Python works out the rest from those.
--
-- ARGV[1] is the time, and ARGV[1 + i] the change to KEYS[i]. Numbers here are doubles, exact
-- only below 2^53. An error does not undo earlier writes, so all reading comes first.

local SPEND, SETTLE, BAN = 0, 2, 3
local COUNTS_TAG, MARK_TAG = 0xC1, 0xF5
local MAX_COUNT = 1e15
local now = tonumber(ARGV[1])

local function divide(a, b)
  local rest = math.fmod(a, b)
  return (a - rest) / b, rest
end

-- floor(count * part / period). The product can pass 2^53, so `part` is taken in two halves.
local function share(count, part, period)
  local whole, rest = divide(count, period)
  local high, low = divide(part, 2 ^ 17)
  local upper, carried = divide(rest * high, period)
  return whole * part + upper * 2 ^ 17 + divide(carried * 2 ^ 17 + rest * low, period)
end

local function slide(state, period, keep)
  if #state ~= 25 then return now, 0, 0, 0 end
  local _, expiry, current, previous = struct.unpack('>Bi8i8i8', state)
  if now >= expiry then return now, 0, 0, 0 end
  local start = expiry - 2 * period
  if now >= start + period then start, current, previous = start + period, 0, current end
  local used = current
  if previous ~= 0 then
    used = used + share(previous, period - math.max(now - start, 1), period)
  end
  if used ~= 0 or start - period == keep then return start, current, previous, used end
  return math.max(now, start), 0, 0, 0
end

-- A state outlives a very short period, in case a server's clock lags behind Redis's.
local function write(key, state, ttl)
  redis.call('SET', key, state, 'PX', string.format('%d', math.max(ttl, 1000)))
end

local function write_counts(key, period, start, current, previous)
  local state = struct.pack('>Bi8i8i8', COUNTS_TAG, start + 2 * period, current, previous)
  write(key, state, 2 * period - math.max(now - start, 0))
end

local function clamp(count)
  return math.min(math.max(count, 0), MAX_COUNT)
end

-- MGET, unlike GET, takes a key of another type for a missing one.
local states = redis.call('MGET', unpack(KEYS))
local changes, refusing, admitted, before = {}, {}, true, ''
for i = 1, #KEYS do
  local state = states[i] or ''
  local tag = state:byte()
  if not (#state == 25 and tag == COUNTS_TAG or #state == 9 and tag == MARK_TAG) then state = '' end
  before = before .. string.char(#state) .. state

  local kind, dry_run, rule, period, limit, amount, window = struct.unpack('<BBHdddd', ARGV[1 + i])
  local start, current, previous, used
  local fits = true
  if kind == BAN then
    start = #state == 9 and math.max(struct.unpack('>i8', state, 2), now) or now
    fits = start == now
  elseif kind == SETTLE then
    start, current, previous = slide(state, period, window)
  else
    start, current, previous, used = slide(state, period)
    fits = used + amount <= limit or amount == 0
  end
  if not fits then
    refusing[rule] = true
    admitted = admitted and dry_run == 1
  end
  changes[i] = { kind, rule, period, amount, window, start, current, previous }
end

for i = 1, #KEYS do
  local kind, rule, period, amount, window, start, current, previous = unpack(changes[i], 1, 8)
  if kind == SPEND then
    if admitted and amount ~= 0 and not refusing[rule] then
      write_counts(KEYS[i], period, start, current + amount, previous)
    end
  elseif kind == BAN then
    if period ~= 0 and start == now and refusing[rule] then
      write(KEYS[i], struct.pack('>Bi8', MARK_TAG, now + period), period)
    end
  elseif kind == SETTLE then
    local new_current, new_previous = current, previous
    if window == start - period then
      new_previous = clamp(previous + amount)
    elseif window == start or amount > 0 then
      new_current = clamp(current + amount)
    end
    if new_current ~= current or new_previous ~= previous then
      if new_current == 0 and new_previous == 0 then
        redis.call('DEL', KEYS[i])
      else
        write_counts(KEYS[i], period, start, new_current, new_previous)
      end
    end
  end
end
return before
