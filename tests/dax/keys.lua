-- The keys that every case stores: about 6 MiB of strings, and a collection of each type.
--   write    stores the first values
--   revise   returns the commands that replace some and delete others
--   count    compares the server's keys with what those two leave
local strings, revised, deleted = 600, 40, 20

local function first_value(i)
  return string.rep(string.format('<value %04d>', i), i == strings and 50000 or 800)
end

local collections = {
  {'RPUSH list a b c', {'LRANGE', 'list', 0, -1}, 'a b c'},
  {'HSET hash field value', {'HGETALL', 'hash'}, 'field value'},
  {'SADD set 7', {'SMEMBERS', 'set'}, '7'},
  {'ZADD ranking 2 second 1 first', {'ZRANGE', 'ranking', 0, -1}, 'first second'},
}

if ARGV[1] == 'write' then
  for i = 1, strings do redis.call('SET', 'key:' .. i, first_value(i)) end
  return strings
end

if ARGV[1] == 'revise' then
  local commands = {}
  for i = 1, deleted do table.insert(commands, 'DEL key:' .. i) end
  for i = deleted + 1, revised do table.insert(commands, 'SET key:' .. i .. ' revised-' .. i) end
  for _, collection in ipairs(collections) do table.insert(commands, collection[1]) end
  return commands
end

local missing, wrong = 0, 0
local function compare(found, wanted)
  if found == wanted then return end
  if found then wrong = wrong + 1 else missing = missing + 1 end
end
for i = 1, strings do
  local wanted = i > revised and first_value(i) or i > deleted and 'revised-' .. i
  compare(redis.call('GET', 'key:' .. i), wanted)
end
for _, collection in ipairs(collections) do
  local items = redis.call(unpack(collection[2]))
  compare(#items > 0 and table.concat(items, ' '), collection[3])
end
return string.format('missing %d wrong %d', missing, wrong)
