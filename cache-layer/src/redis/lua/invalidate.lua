-- Deletes an entry with its lease, or a version, for each key, and then tells every process.
-- Each key has two arguments: what is left in its place, and for how many milliseconds. The
-- messages follow those. `run`, unless it is empty, says the same as all of them.
-- Gives the number of subscribers.
local events, runs, run = ARGV[1], ARGV[2], ARGV[3]

for index, key in ipairs(KEYS) do
  local tombstone, millis = ARGV[2 * index + 2], ARGV[2 * index + 3]
  if tombstone == 'version' then
    local micros, more = clock(key, true)
    tombstone = string.format('0 0 %.0f', micros + more)
  end
  local function bury()
    return tombstone ~= '' and not redis.pcall('SET', key, tombstone, 'PX', millis).err
  end

  -- A node that is giving a slot away refuses to write a key once it is deleted, so overwriting
  -- comes first. A full Redis refuses that, but allows deleting, and any write that follows it.
  if not bury() then
    redis.call('DEL', key)
    bury()
  end
end

-- An ACL may deny the channel, which is no reason to fail.
local function publish(message)
  return tonumber(redis.pcall('PUBLISH', events, message)) or 0
end

-- Whoever can read a run subscribes to `runs` too, and the first release does not.
if run ~= '' then
  local counts = redis.pcall('PUBSUB', 'NUMSUB', events, runs)
  if not counts.err and counts[2] ~= 0 and counts[2] == counts[4] then return publish(run) end
end
local subscribers = 0
for index = 2 * #KEYS + 4, #ARGV do subscribers = publish(ARGV[index]) end
return subscribers
