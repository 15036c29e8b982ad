-- Checks the keys of every earlier turn, and then writes this turn's. Bytes over 127 are among them,
-- because char is signed on x86-64 and unsigned on ARM64.
local turn = tonumber(ARGV[1])

local function text(t, i)
  return string.rep(string.char((t * 37 + i) % 256, 200, i % 256), 1 + i % 40) .. t .. ':' .. i
end

for t = 0, turn - 1 do
  for i = 1, 600 do
    local member = text(t, i)
    if redis.call('GET', member) ~= member or redis.call('HGET', 'hash', member) ~= member or
        redis.call('SISMEMBER', 'set', member) ~= 1 or
        tonumber(redis.call('ZSCORE', 'ranking', member)) ~= i % 7 - 3.5 or
        redis.call('LINDEX', 'list', t * 600 + i - 1) ~= member then
      return 'wrong'
    end
  end
  if redis.call('GET', 'large' .. t) ~= string.rep(text(t, 39), 3000) then return 'wrong' end
end

for i = 1, 600 do
  local member = text(turn, i)
  redis.call('SET', member, member, 'EX', 3600)
  redis.call('HSET', 'hash', member, member)
  redis.call('SADD', 'set', member)
  redis.call('ZADD', 'ranking', i % 7 - 3.5, member)
  redis.call('RPUSH', 'list', member)
end
redis.call('SET', 'large' .. turn, string.rep(text(turn, 39), 3000))
return 'ok'
