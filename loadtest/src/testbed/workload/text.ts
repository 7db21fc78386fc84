/** What messages hold. Nothing repeats but what repeats in the language, since a repeat would compress for nothing. */
import type { Content } from '../model.ts';
import { range } from '../numbers.ts';
import { below, pick, type Random } from '../random.ts';
import * as words from './words.ts';

/** Gives the next `length` characters of an endless text. Each is one byte, and needs no escape in JSON. */
export type Text = (length: number) => string;

export function textOf(content: Content, random: Random): Text {
  // Random bytes in base64url, as A2A carries binary content.
  const more = content === 'prose' ? sentences(random) : (): string => randomBytes(random, 48).toString('base64url');
  let unread = '';
  return (length) => {
    while (unread.length < length) unread += more();
    const text = unread.slice(0, length);
    unread = unread.slice(length);
    return text;
  };
}

export function randomBytes(random: Random, length: number): Buffer {
  return Buffer.from(range(length).map(() => below(random, 256)));
}

/** The share of nouns that are one of the last few again, as a text keeps to its subject. */
const ON_TOPIC = 0.25;
const TOPIC_NOUNS = 12;

const capital = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);
const withS = (word: string): string => `${word.replace(/([^aeiou])y$/, '$1ie').replace(/(s|sh|ch|x)$/, '$1e')}s`;
const withEd = (verb: string): string => `${verb.replace(/([^aeiou])y$/, '$1i').replace(/e$/, '')}ed`;
const withIng = (verb: string): string => `${verb.replace(/e$/, '')}ing`;

/** English that is grammatical and means nothing. */
function sentences(random: Random): () => string {
  const common = (list: readonly string[]): string => list[Math.floor(list.length * random() ** 2)] as string;
  const maybe = (share: number, make: () => string): string => (random() < share ? make() : '');
  const oneOf = (...makers: (() => string)[]): string => pick(random, makers)();
  const topic: string[] = [];

  const noun = (): string => {
    if (topic.length > 0 && random() < ON_TOPIC) return pick(random, topic);
    topic.unshift(common(words.NOUNS));
    topic.splice(TOPIC_NOUNS);
    return topic[0] as string;
  };
  const syllable = (): string => pick(random, words.SYLLABLES);
  const name = (): string => capital(syllable() + syllable() + maybe(0.4, syllable));
  const described = (): string => maybe(0.4, () => `${common(words.ADJECTIVES)} `) + noun();
  const thing = (): string => {
    const kind = random();
    if (kind < 0.08) return name();
    if (kind < 0.11) return `${2 + below(random, 900)} ${withS(noun())}`;
    if (kind < 0.3) return withS(described());
    return `${common(words.DETERMINERS)} ${described()}`.replace(/^a (?=[aeio])/, 'an ');
  };
  const place = (): string => ` ${common(words.PREPOSITIONS)} ${thing()}`;
  const verb = (): string => common(words.VERBS);
  const adverb = (): string => maybe(0.2, () => `${common(words.ADVERBS)} `);
  const action = (): string =>
    oneOf(
      () => adverb() + withEd(verb()),
      () => `${common(words.MODALS)} ${adverb()}${verb()}`,
      () => `had ${adverb()}${withEd(verb())}`,
      () => `${pick(random, ['wanted', 'tried', 'agreed', 'failed', 'began'])} to ${verb()}`,
      () => `${pick(random, ['kept', 'stopped', 'will be', 'had been'])} ${withIng(verb())}`,
    );
  const subject = (): string => (random() < 0.3 ? common(words.PRONOUNS) : thing() + maybe(0.25, place));
  const clause = (): string => `${subject()} ${action()} ${thing()}${maybe(0.5, place)}`;

  return () => {
    const opener = maybe(0.12, () => `${pick(random, words.OPENERS).replace('_', ' ')}, `);
    const rest = maybe(0.5, () => `, ${common(words.CONJUNCTIONS)} ${clause()}`);
    return `${capital(opener + clause() + rest)}. `;
  };
}
