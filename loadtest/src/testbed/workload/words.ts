/** The words of the generated prose, commonest first. Nouns and verbs take regular endings. */
const list = (text: string): string[] => text.trim().split(/\s+/);

export const NOUNS = list(`
report order customer account price question result change market plan team number problem record request payment
system service month contract office supplier budget figure review letter product reason method schedule
invoice engineer meeting answer source region shipment document example manager estimate balance limit village
factory journey patient teacher river bridge garden kitchen window harbour station library hospital museum theatre
election council committee argument decision opinion evidence witness verdict sentence chapter author editor reader
picture camera signal network machine engine battery circuit sensor vehicle driver passenger ticket airport flight
weather season harvest farmer orchard forest mountain valley island ocean current storm climate sample experiment
theory measurement error pattern structure surface layer material fabric timber copper mineral chemical protein
symptom treatment clinic nurse dose trial volunteer survey household neighbour landlord tenant mortgage pension
salary deposit refund discount receipt warehouse container package label barrier entrance corridor ceiling basement
student lecture course grade college scholarship language translation phrase dialect custom festival concert
audience musician painter gallery portrait novel rumour headline journalist interview campaign minister treaty
border province capital population migrant worker union strike wage profit investor merger rival strategy
forecast quarter deadline milestone prototype feature release defect upgrade password database archive backup
inspection permit licence penalty appeal lawyer clause obligation warranty complaint apology promise habit memory
childhood parent cousin stranger guest breakfast recipe ingredient vegetable bottle basket blanket furniture
mirror ladder hammer pipeline turbine reservoir drought flood earthquake rescue shelter charity donation purpose
advantage weakness obstacle shortage surplus average fraction boundary category summary diagram appendix footnote
`);

export const VERBS = list(`
use need ask want help call work change move check include provide follow open close report expect allow add offer
explain describe suggest require receive create consider remain appear continue improve reduce increase compare
measure review approve reject deliver collect return replace remove repair install produce support accept avoid
confirm discuss examine mention notice observe prepare present prevent protect publish question reach record
recommend request resolve search select separate share solve study supply test train treat visit warn watch
welcome analyse announce arrange assume attach attract borrow calculate challenge claim combine complete connect
contain convince correct count cover damage declare defend delay demand design destroy discover divide doubt earn
employ enable encourage enjoy establish estimate exceed exchange expand explore export finish gather handle ignore
imagine import influence inform inspect introduce invent invite join justify launch list locate maintain manage
negotiate obtain organise overlook paint persuade predict promise propose purchase raise recover refuse release
remember rescue restore reveal revise satisfy settle sign simplify sort strengthen surprise threaten translate
`);

export const ADJECTIVES = list(`
new other first last good small large early different important recent local public main whole possible clear
simple current final likely common similar available special certain private full short long higher lower better
difficult serious useful annual national foreign natural medical legal financial technical political social
careful cheap expensive quiet busy narrow broad heavy bright empty ancient modern rural urban northern southern
reliable uncertain obvious unusual familiar formal generous modest urgent temporary permanent independent original
accurate rough smooth fragile sturdy honest anxious curious patient reluctant eager awkward elegant plain complex
remote nearby spare missing broken hidden written frozen wooden electric digital manual seasonal overdue optional
steady sudden gradual severe mild typical rare frequent relevant adequate thorough brief detailed preliminary
`);

export const ADVERBS = list(`
also still often never already usually probably only now later soon always perhaps quickly clearly recently
finally rarely nearly simply slowly carefully directly easily largely partly eventually apparently certainly
suddenly quietly repeatedly briefly deliberately gradually hardly immediately normally openly properly scarcely
`);

export const DETERMINERS = list('the the the a this their its our each that every another your one no any his her');
export const PREPOSITIONS = list(`
of in for to with on from at by about after before between under without through during against near across
`);
export const PRONOUNS = list('we they it she he you I someone nobody everyone');
export const MODALS = list('will can would may should could must might cannot');
export const CONJUNCTIONS = list('and but because when if so while although as since unless until whereas once');
export const OPENERS = list('However Then Meanwhile Still Instead Yesterday Even_so In_short For_example By_contrast');

/** Names are put together from these, so that new words keep coming, as they do in real text. */
export const SYLLABLES = list(`
al an ar bel ber bro cal car chi dal den dor el en fal fer gan gil hal har in is jo kel kir lan lin lo mar mi mor
na nel nor ol os pa per quin ra ren ro san sel shi ta ter ton ul va ven wick win ya zo
`);
