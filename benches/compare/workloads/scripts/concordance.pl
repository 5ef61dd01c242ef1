# Indexes generated text: where each word stands, and which words follow it.
use strict;
use warnings;

srand 1;
my (%places, %followers);
for my $line (1 .. 16000) {
    my $text = join ' ', map { sprintf 'w%x', rand(150) * rand(150) } 1 .. 10;
    my $previous = '';
    for my $word (split / /, $text) {
        $places{$word} .= "line $line, ";
        $followers{$previous}{$word}++;
        $previous = $word;
    }
}
my @entries = map { "$_: $places{$_}" . join '/', sort keys %{ $followers{$_} // {} } } sort keys %places;
print scalar(@entries), ' ', length(join "\n", @entries), "\n";
