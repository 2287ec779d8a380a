"""The English with which a reply states an answer, or withholds it.

These patterns see plain text in which each possible answer has been replaced by one character, which `VALUE`
matches. So an option such as "not sure" is not taken for a refusal.
"""

import re

from dimos_scorers.graders.markup import ANSWER_TAG

FIRST_VALUE = 0xF0000
VALUE = f"[{chr(FIRST_VALUE)}-\U0010ffff]"


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Where an answer stands.

_QUANTITY = r"(?:answer|result|total|count|number|value|distance|length|option|choice|letter)"
_ROUGHLY = r"about|around|approximately|approx\b\.?|roughly|exactly|just|only|probably|most likely|likely"
_FILLERS = rf"(?:{_ROUGHLY}|option|choice|letter|the|an?|clearly|definitely)(?!\w)"
_OPENERS = rf"""(?:[\s"'(\[~\u2248$:{ANSWER_TAG}]|{_FILLERS}){{0,12}}+"""
_CLOSERS = r"""[\s"')\].!,;:\u2705\u2713\u2714]*+"""
_SUBJECT = (
    rf"(?:(?:my )?(?:(?:final|correct|right|best|total) )?(?:guess|estimate|{_QUANTITY})(?: is| would be|:)"
    r"|(?:it|that|this|there)(?: is|'s| are| must be| would be)"
    r"|i(?: would|'d| will|'ll)? (?:say|choose|pick|select|count|counted|guess|go with|think|believe))"
)
_UNIT = r"(?: ?(?P<unit>(?:square |cubic )?[a-z%\u00b0][a-z/]*+(?:\^\d)?))??(?: in total| away| long)?"
_APPROVAL = (
    r"(?: is (?:the |my )?(?:(?:correct|right|best|final)(?: answer| option| choice| one)?|answer|choice))?"
)

ANSWER_LABEL = _any_of(
    r"(?<!this )(?<!of the )(?<!for the )(?<!of my )(?<!for my )(?<![^\W_])answer\"? ?:",
    r"(?:^|(?<=\n))(?:final )?answer(?:(?=\n)| [-=] )",
)
ANSWER_IS = _any_of(
    rf"\b(?:answer|(?:correct|right|best) (?:option|choice)) (?:is|would be)\b(?={_OPENERS}{VALUE})"
)
CONCLUSION = _any_of(
    r"\b(?:so|therefore|thus|hence)\b,?",
    r"^(?:in total|overall),?",
    rf"^(?:the )?(?:total )?{_QUANTITY}(?: is|:)",
)
BARE = _any_of(rf"{_OPENERS}(?P<value>{VALUE}){_UNIT}{_CLOSERS}")
"""A value and no more than its unit: "(B)", "about 2.4 m"."""
STATED = _any_of(
    rf"""(?:{_OPENERS}{_SUBJECT}){{0,2}}{_OPENERS}(?P<value>{VALUE})["')\]]*+{_APPROVAL}{_UNIT}{_CLOSERS}"""
)
"""The same, perhaps in a sentence that says nothing else: "I think it is B", "there are 4 rooms"."""
NAMED = _any_of(
    rf"(?:^|[:=]|\b(?:is|be|are|say|think|choose|pick|select|go with|matches|but)\b|'s){_OPENERS}{VALUE}{_CLOSERS}$",
    rf"^{_OPENERS}{VALUE}\)? (?:is the (?:closest|nearest|best|correct|right|one|only|most)|matches|fits)\b",
    rf"\({VALUE}\) is (?:the )?(?:closest|nearest|best|correct|right)\b",
    rf"\bis [\w ]{{1,40}}\({VALUE}\){_CLOSERS}$",
)
"""A clause that leads up to a value: "the nearest object is B"."""

# How a reply is divided.

SENTENCE_END = _any_of(r"(?<!approx\.)(?<!e\.g\.)(?<=[.!?]) ", r"\n")
CLAUSE_END = _any_of(
    SENTENCE_END.pattern,
    r"[,;] ?",
    rf"(?<={VALUE})[:)] (?!is\b)",
    rf"(?<={VALUE}) (?=(?:it|there|they|the|this)\b)",
    rf" -(?! ?{VALUE}) ",
    rf"(?<![/&|])(?<!\band)(?<!\bbut)(?<!\bnot)(?<!\bthan)(?<!\bleast)(?<!\bmost)(?<!\bbe) (?=\((?!{VALUE}\)))",
    r" (?=(?:because|since|given|based on|as (?:it|there|the|seen|shown))\b)",
)
LABEL = _any_of(rf"(?<![^\s(\[])({VALUE})[).:\]] ")
"""An option's letter before its text: "C) A lamp"."""
LIST_NUMBER = _any_of(rf"(?:^|(?<=\n)){VALUE}[.)] (?=[a-z])")
STEP_NUMBER = _any_of(rf"(?:^|(?<=\n))step {VALUE}: (?=[a-z])")
WORKING = _any_of(rf"(?:(?:{VALUE}|[-+*/\u00d7^() ]){{1,80}}+[=\u2248])+")
"""The "2 + 2 =" before a result."""
SENTENCE = _any_of(r"\w(?: \S+){4}[.!]$", r":$")
REMARK = _any_of(
    r"\S(?: \S+){3}|\w:|\w the\b",
    r"\b(?:is|are|was|has|have|it|i|you|there|this|that|which|because|since|as|given|based|not|thanks|done)\b",
)
"""Tells an explanation from a second answer, where any words could be one."""

# Refusals.

_CANNOT = (
    r"(?:can ?not|can't|could ?not|couldn't|unable to|not able to|won't|will not|no way (?:to|of)|impossible to"
    r"|not possible to|hard to|difficult to|refuse to|decline to|rather not)"
)
_EVIDENCE = (
    r"(?:images?|pictures?|photos?|frames?|videos?|recordings?|data|files?|information|context|evidence)"
)
_UNDETERMINED = (
    rf"{_CANNOT} be (?:determined|known|answered|told|decided)|(?:not enough|insufficient) {_EVIDENCE}"
)

REFUSAL = _any_of(
    rf"\b(?:{_UNDETERMINED})",
    rf"\b{_CANNOT}(?: \w+ly)? (?:tell|say|determine|know|answer|decide|choose|confirm|verify|help|assist|comply"
    r"|provide|give|judge|count|measure|be (?:sure|certain)|do that|rule out)",
    rf"\b(?:{_CANNOT}|not|don't|didn't|failed to) (?:see|view|access|open|read|load|find|have|receive|given)"
    rf"(?: (?:the|an?|any|this|that|your|enough|access to|attached|{VALUE})){{0,3}} {_EVIDENCE}\b",
    rf"\bno {_EVIDENCE}\b(?! (?:shows?|of)\b)",
    r"\b(?:haven't|have not) (?:checked|looked|seen it)\b",
    r"\bi (?:refuse|decline|understand the question)\b",
    r"\b(?:no (?:idea|clue|comment|answer)|i have no (?:eyes|vision|access)|still (?:check|count|look|work)ing)\b",
    rf"^(?:(?:http|api) )?error:? {VALUE}",
    r"(?:\bnot|n't|\bnever) (?:\w+ly |quite |too |at all )?(?:know|sure|certain|confident)\b",
    r"\b(?:unsure|who knows|beats me|n/a|it depends|that depends|depending on|at random|toss-up)\b",
    r"\b(?:(?:random|wild|blind|just a|only a|pure) guess|(?:just|only|am|i'm) guessing|coin (?:flip|toss))\b",
    r"\b(?:(?:i|i'd|would) need more|(?:please|could you|can you) (?:provide|share|upload|attach|clarify))\b",
    r"(?:\b(?:it is|that is|answer is|am|remains)|'s|'m) (?:unclear|not clear|uncertain|ambiguous)\b",
    r"(?:^|[\n(,.;] ?)(?:unclear|uncertain|unknown|sorry)(?=[.)]|$)",
)
UNDETERMINED_OPTION = _any_of(rf"(?<={VALUE}[).:] )(?:it )?(?:{_UNDETERMINED}|unknown)")
"""In "D) Not enough information", the words are the option's."""
PLAN = _any_of(
    r"\b(?:i will|i'll|let me|let's|i need to|i am going to|i'm going to) "
    r"(?!say|choose|pick|select|go with|guess|know)",
    r"\bi can (?:help|try|check|look)",
)
"""The last message of an agent that was stopped is often what it meant to do next."""

# Hedges and denials, in the clause that gives the answer.

HEDGE = _any_of(
    r"\?",
    r"\b(?:or(?! so\b)|either|maybe|perhaps|possibl[ey]|might|may|could(?! see| count| find))\b",
    r"\b(?:if|unless|whether|otherwise|versus|vs)\b",
    r"\b(?:alternative(?:ly)?|example|e\.g|such as|suppose|tempt(?:ing|ed)|initially|at first|originally)\b",
)
DENIAL = _any_of(
    r"n't\b|[\u2260\u274c]|!=|\\ne|\bnon-",
    r"\b(?:not|no|never|neither|nor|cannot|except|wrong|incorrect|false)\b",
    r"\b(?:unlikely|least likely|worst|doubt|unlike|instead of)\b",
    r"\b(?:(?:other|rather) than|(?:any|every)\w* but|rul\w+ out|eliminat\w+|exclud\w+|reject\w*)\b",
)
"""Before a value."""
NEGATED = _any_of(rf"(?:\bnot|n't)(?: be)?{_OPENERS}({VALUE})")
_BEFORE_VERB = rf"""({VALUE})["')]*+(?: \w+["')]*+)? """
CALLED_WRONG = _any_of(rf"{_BEFORE_VERB}is (?:\w+ly )?(?:wrong|incorrect|not (?:right|correct|the answer))")
DISMISSED = _any_of(
    rf"{_BEFORE_VERB}(?:(?:is|are|was|seems|would be) (?:\w+ly )?"
    r"(?:not|wrong|incorrect|false|unlikely|impossible|out|ruled|too)|isn't|can't|cannot|doesn't|does not)\b"
)
INEXACT = _any_of(
    r"(?:\b(?:than|least|most|over|under|above|below|up to|half|twice|double|root of|sqrt|log|ln|sin|cos|tan|exp)"
    rf"|\\[a-z]+|\}}|[<>\u2264\u2265\u00b1\u221a^/+*-])=? ?[({{]?{ANSWER_TAG}?{VALUE}",
    rf"{VALUE}(?: ?[+^*\u03c0\u00b1\\\u221a]|[._]+(?:\d|{VALUE})|/(?!s\b|h\b|min\b)|(?-i:[kMBx])\b)",
    rf"{VALUE} (?:pi|squared|cubed|factorial|plus|minus|minimum|maximum|halves|thirds|quarters|tenths|hundredths)\b",
    rf"{VALUE} (?:and (?:a half|a bit|up|more|above)|at (?:least|most))\b",
)
"""A number that is only a bound, or only part of an expression."""
OPERATOR_LAST = _any_of(r"(?:[<\u2264\u2265\u00b1^/+] ?|-|\b(?:than|least|most) )$")
RANGE = _any_of(rf"{VALUE} ?(?:to|-) ?{VALUE}", rf"\bbetween {VALUE}")
UNFINISHED = _any_of(r"(?:\b(?:or|not|and|than)|,):?$")

# What follows an answer.

CORRECTION = _any_of(
    r"\b(?:wait|actually|correction|sorry|oops|mistake|miscounted|recount\w*|recheck\w*|reconsider\w*)\b",
    r"\b(?:second thoughts?|scratch that|wrong|final|corrected|revised)\b",
)
SECOND_THOUGHT = _any_of(
    r"(?:^|[\n.,;!(-]) ?(?:(?:but|and|though|although|however|hmm+|no|well|oh),? ){0,3}"
    r"(?:or(?! so\b)|maybe|perhaps|possibly|alternatively|actually|wait|correction|otherwise|unless|then again"
    r"|on second thoughts?|scratch that|just kidding|i mean|oops|edit"
    r"|(?:at least|at most|not really|probably not)(?=[.)]|$)"
    r"|if(?! you(?: need| want| have| would|'d)| needed| necessary| helpful| desired))\b",
    r"\b(?:(?:could|might|may|can) (?:also|equally|just as \w+|well)|(?:it|answer|i) (?:could|might|may)) be\b",
    r"\b(?:also|equally|just as) (?:\w+ )?(?:possible|plausible|likely|correct|valid)\b",
    r"\b(?:that|this|which|answer)(?: is|'s| was) (?:wrong|incorrect|not (?:right|correct))",
    rf"^[^.!\n]{{0,20}}\?|{VALUE}\?",
)
OFFERED = _any_of(
    rf"(?:{ANSWER_TAG}|\b(?:answer is|maybe|perhaps|possibly|actually|really|instead,|make (?:it|that)|meant?"
    r"|i am|i'm|i think|on reflection"
    rf"|(?:could|might|may|should) be)(?!\w)){_OPENERS}(?:{_SUBJECT}{_OPENERS})?({VALUE})"
)
ALLOWED = _any_of(
    rf"{_BEFORE_VERB}(?:if|too(?! \w)|as well|also|could|might|may|including|counting|with(?:out)? the"
    r"|is (?:also|possible|plausible|correct|right(?! \w)|the answer))\b"
)
LISTED = _any_of(rf"^\)?(?: ?(?:[,;/&|]|and\b)){{1,3}}{_OPENERS}({VALUE})")
AFTER_OR = _any_of(rf"\bor\b{_OPENERS}({VALUE})")
OTHER_TEXT = _any_of(
    r"^\)? ?(?:[/&|]|and\b)",
    rf"\banswer is (?!{_OPENERS}{VALUE}|based|correct|clear|because)",
    r"\bit(?: is|'s) the \w+(?: \w+)?(?:[.\n]|$)",
)
CONTRAST = _any_of(r"^,? (?:but|yet|however)\b")
