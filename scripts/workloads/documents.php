<?php
// Passes strings and objects through extensions, which PHP opens with RTLD_DEEPBIND. intl is C++.
declare(strict_types=1);

function catalogue(int $round, Collator $collator, PDO $database): string
{
    $names = array_map(fn(int $i): string => mb_convert_case("élément $i", MB_CASE_TITLE), range(0, $round * 10));
    $collator->sort($names);
    $document = new DOMDocument();
    $list = $document->appendChild($document->createElement('list'));
    $insert = $database->prepare('insert into items values (?, ?)');
    foreach ($names as $name) {
        $list->appendChild($document->createElement('item', $name));
        $insert->execute([$round, $name]);
    }
    return gzuncompress(gzcompress(json_encode(simplexml_load_string($document->saveXML()))));
}

$database = new PDO('sqlite::memory:');
$database->exec('create table items (round integer, name text)');
$hash = hash_init('sha256');
for ($round = 0; $round < 100; $round++) {
    hash_update($hash, catalogue($round, new Collator('fr'), $database));
}
echo hash_final($hash), ' ', $database->query('select count(distinct name) from items')->fetchColumn(), "\n";
