-- Deletes an entry with its lease, or a version, and tells every process.
local events, message, tombstone, millis = unpack(ARGV)

-- Deleting comes first: it is allowed when Redis is full, and it is the part that must not fail.
redis.call('DEL', KEYS[1])
if tombstone ~= '' then redis.pcall('SET', KEYS[1], tombstone, 'PX', millis) end
redis.pcall('PUBLISH', events, message)
return 1
