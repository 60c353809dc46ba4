-- What the other files share. Numbers here are doubles, exact only below 2^53.

local MAX_COUNT = 1e15
local max, min, fmod = math.max, math.min, math.fmod
local now = struct.unpack('<d', ARGV[1], #ARGV[1] - 7)

local function bounded(count) return min(max(count, 0), MAX_COUNT) end

local function divide(a, b)
  local rest = fmod(a, b)
  return (a - rest) / b, rest
end

-- a * b / divisor, as quotient and remainder, for b below 2^48 and a divisor up to 10^12.
local function multiply_divide(a, b, divisor)
  if a * b < 2 ^ 53 then return divide(a * b, divisor) end
  -- Long multiplication, by 12 bits of b at a time.
  local whole, rest = divide(a, divisor)
  local quotient, remainder, more = 0, 0, 0
  for shift = 36, 0, -12 do
    local digit = fmod(divide(b, 2 ^ shift), 4096)
    more, remainder = divide(remainder * 4096 + rest * digit, divisor)
    quotient = quotient * 4096 + more
  end
  return whole * b + quotient, remainder
end
