/** Files that people write by hand. Whatever one of them could mean in two ways is refused, with its line. */
import { type Json, parseJson } from '@tacet/shared/a2a';
import { jsonFault, TacetError } from '@tacet/shared/errors';
import { LineCounter, parseDocument, Scalar, visit } from 'yaml';
import { readText } from './files/index.ts';
import { slipIn } from './settings.ts';

/** Where the parser's own words are meant for a programmer, or quote the text. */
const YAML_FAULTS: Record<string, string> = {
  MULTIPLE_DOCS: 'A second document starts here. Remove the --- line.',
  TAG_RESOLVE_FAILED: 'Tags such as !env are not supported. If the value is text that starts with !, quote it.',
  BAD_DQ_ESCAPE: 'A backslash between double quotes starts an escape. Use single quotes.',
};

/** Reads settings in YAML or JSON. JSON is YAML, so one parser reads both. `what` names the file in errors. */
export function readConfig(file: string, what = 'configuration'): Record<string, unknown> {
  const lineCounter = new LineCounter();
  // The parser does not end a line at a lone CR, so a first comment would swallow the file.
  const text = readText(file, what).replace(/\r\n?/g, '\n');
  // The parser's own pretty errors quote the line, which may hold a secret.
  const document = parseDocument(text, { lineCounter, prettyErrors: false, merge: true });
  const refuse = (offset: number | undefined, message: string): never => {
    throw new TacetError('CONFIG_ERROR', `${file}, line ${lineCounter.linePos(offset ?? 0).line}: ${message}`);
  };
  const pasted = /^[^#"'\n]*\u00a0/m.exec(text);
  if (pasted) refuse(pasted.index, 'This line has a no-break space, as text from a web page may. Type a plain one.');
  const slashes = document.errors.length > 0 ? /^ *\/[/*]/m.exec(text) : null;
  if (slashes) refuse(slashes.index, COMMENTS);
  // The parser only warns of a tag such as `!env NAME`, and would take the name for the value.
  const [fault] = [...document.errors, ...document.warnings.filter(({ code }) => code in YAML_FAULTS)];
  if (fault) {
    const line = text.split('\n')[lineCounter.linePos(fault.pos[0]).line - 1] ?? '';
    refuse(fault.pos[0], YAML_FAULTS[fault.code] ?? slipIn(line) ?? fault.message);
  }
  visit(document, {
    Alias(_, alias): void {
      if (!alias.resolve(document)) refuse(alias.range?.[0], 'This * refers to no anchor. If it is text, quote it.');
    },
    Pair(_, { key }): void {
      // `{{ name }}` is a map that has a map for a key.
      if (!(key instanceof Scalar)) refuse((key as Scalar | null)?.range?.[0], slipIn('{{}}') ?? '');
    },
    Scalar(_, scalar): void {
      const [start, end] = scalar.range ?? [];
      const slip = slipInScalar(scalar, text.slice(start, end));
      if (slip) refuse(start, slip);
    },
  });
  const tree: unknown = document.toJS();
  // A template that rendered to nothing, or a copy that was cut, would run with none of its protections.
  if (tree == null) throw new TacetError('CONFIG_ERROR', `${file} is empty. Write settings in it, or do not name it.`);
  if (typeof tree !== 'object' || Array.isArray(tree)) {
    throw new TacetError('CONFIG_ERROR', `${file} must hold keys and values, as in "port: 8443".`);
  }
  const { $schema: _editorHint, ...settings } = tree as Record<string, unknown>;
  return settings;
}

const COMMENTS = 'A comment starts with #, in JSON too.';

function slipInScalar({ value, type }: Scalar, written: string): string | undefined {
  if (typeof value === 'number' && /^[1-9]\d{0,2}\.\d{3}$/.test(written)) {
    return `${written} could mean ${value} or ${written.replace('.', '')}. Write one of those.`;
  }
  if (typeof value !== 'string' || value === '$schema') return undefined;
  if (/^"[a-z]:\\[^\\]/i.test(written)) return YAML_FAULTS.BAD_DQ_ESCAPE;
  if (type === Scalar.PLAIN && /(^|\s)\/\/\s/.test(value)) return COMMENTS;
  if (type === Scalar.PLAIN && /[,;]$/.test(value)) {
    return `The ${value.at(-1)} at the end would be part of the value. Remove it, or quote the value.`;
  }
  return slipIn(value);
}

/** Reads strict JSON, such as a card or a key. */
export function readJson(file: string, what: string): Json {
  const text = readText(file, what);
  try {
    return parseJson(text);
  } catch (cause) {
    throw new TacetError('CONFIG_ERROR', `Cannot use the ${what} ${file}. ${jsonFault(text, cause)}`);
  }
}
