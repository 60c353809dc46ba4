-- The Lua implementation of `advance`. It makes the writes and returns the states as they were
-- before, each behind its length; Python works out the rest from those.
--
-- ARGV[1] packs one change for each key, and then the time. An error does not undo earlier writes,
-- so all reading comes first. _script.py fills in the functions' bodies.

local SPEND, SETTLE, BAN, UNBAN, STRIKES, READ = 0, 2, 3, 4, 5, 6
local LOG, CALENDAR, SLOTS, LAST_ALGORITHM = 1, 4, 5, 5
local LARGEST_STATE = 10009

-- Returns the units used; and, if adding the amount changes the state, the new state with its time
-- to live, or '' if nothing is left of it. The bucket also says whether an amount that does not fit
-- now may queue.
local function count(algorithm, state, settles, period, limit, capacity, amount, window, extra)
  ALGORITHM_FILES
end

local function ban(state, length)
  BAN_FILE
end

-- MGET, unlike GET, takes a key of another type for a missing one.
local states = redis.call('MGET', unpack(KEYS))
local writes, refusing, offended, admitted, before, position = {}, {}, {}, true, '', 1
local seed = ''
for i = 1, #KEYS do
  local state = states[i] or ''
  if #state > LARGEST_STATE then state = '' end
  before = before .. struct.pack('>H', #state) .. state

  local action, algorithm, dry_run, rule, period, limit, capacity, amount, window, extra
  action, algorithm, dry_run, rule, period, limit, capacity, amount, window, extra, position =
    struct.unpack('<BBBHdddddd', ARGV[1], position)
  if action > READ or algorithm > LAST_ALGORITHM then
    return redis.error_reply('ERR unknown kind of change')
  end

  local least_life
  if seed ~= '' and algorithm == LOG then
    local function choose_state()
      SEED_FILE
    end
    state, least_life = choose_state()
  end
  seed = action == READ and state or ''
  local refuses, used, new_state, ttl, queues
  if action == BAN then
    refuses, new_state, ttl = ban(state, period)
  elseif action == UNBAN then
    new_state = ban(state, 0) and ''
  elseif action == STRIKES then
    -- Its durations follow its change, and `amount` says how many they are.
    local lengths, write = ARGV[1]:sub(position, position + 8 * amount - 1), writes[#writes]
    position = position + #lengths
    if write and write[1] == KEYS[i - 1] then
      local function strikes()
        STRIKES_FILE
      end
      new_state, ttl = strikes()
      action = write[4] == UNBAN and SETTLE or BAN -- It is written whenever that ban is.
    end
  elseif amount ~= 0 then
    used, new_state, ttl, queues =
      count(algorithm, state, action == SETTLE, period, limit, capacity, amount, window, extra)
    ttl = ttl and max(ttl, least_life or 0)
    refuses = action ~= SETTLE and used + amount > capacity and not queues
  end
  if refuses then
    refusing[rule], offended[rule] = true, offended[rule] or algorithm ~= SLOTS
    admitted = admitted and dry_run == 1
  end
  if new_state then
    local counts_past_limit = dry_run == 1 and algorithm == CALENDAR
    writes[#writes + 1] = { KEYS[i], new_state, ttl, action, rule, counts_past_limit }
  end
end

for i = 1, #writes do
  local write = writes[i]
  local key, state, ttl, action, rule = write[1], write[2], write[3], write[4], write[5]
  if state == '' then
    redis.call('DEL', key)
  elseif action == SETTLE
    or action == BAN and offended[rule]
    or action == SPEND and admitted and (write[6] or not refusing[rule])
  then
    -- A state outlives a very short period, in case a server's clock lags behind Redis's.
    redis.call('SET', key, state, 'PX', string.format('%d', max(ttl, 1000)))
  end
end
return before
