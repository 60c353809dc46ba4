-- For wrk: each request comes through a proxy, from one of 20,000 users.
math.randomseed(os.time())

function request()
  local n = math.random(0, 19999)
  local address = string.format("198.18.%d.%d", math.floor(n / 256), n % 256)
  wrk.headers["X-Forwarded-For"] = address
  wrk.headers["X-User"] = "user-" .. address
  return wrk.format()
end
