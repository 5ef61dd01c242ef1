-- A mailbox in memory: load, index, group, edit and compact.
CREATE TABLE mail(id INTEGER PRIMARY KEY, sender TEXT, thread INTEGER, body TEXT);
WITH RECURSIVE counter(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM counter WHERE n < 50000)
INSERT INTO mail
SELECT n, 'sender' || (n * 7919 % 2003), n * 31 % 9001, printf('%d %.*c', n, 20 + n % 300, 'm')
FROM counter;
CREATE INDEX by_sender ON mail(sender, thread);
SELECT count(*), max(length(bodies))
FROM (SELECT group_concat(body) AS bodies FROM mail GROUP BY thread);
UPDATE mail SET body = replace(body, 'mmmm', 'reply') WHERE id % 3 = 0;
DELETE FROM mail WHERE thread % 4 = 0;
VACUUM;
SELECT sender, sum(length(body)) AS bytes FROM mail GROUP BY sender ORDER BY bytes DESC, sender LIMIT 3;
