import type { CallToolResult } from '@modelcontextprotocol/server';
import { type JsonObject, objectsIn } from '@tacet/shared/a2a';
import type { Catalog } from './catalog.ts';
import { faultOf } from './result.ts';
import { summaryOf } from './tools.ts';

const MAX_FOUND = 50;
const NO_TOOL = "An agent without a tool cannot be called until the user adds it to this server's settings.";

function wordsOf(name: string, card: JsonObject): string {
  const skills = objectsIn(card.skills).flatMap((skill) =>
    [skill.id, skill.name, skill.description, skill.tags].flat(),
  );
  const said = [name, card.name, card.description, ...skills].filter((each) => typeof each === 'string');
  return said.join(' ').toLowerCase();
}

/** The agents at every gateway whose cards hold all the words. A gateway that fails does not hide the others'. */
export async function search(catalog: Catalog, query: string, waitMs: number): Promise<CallToolResult> {
  const wanted = query.toLowerCase().split(/[\s,]+/);
  const listings = (await catalog.listings(waitMs)).map(({ agents }) => agents);
  const found = listings
    .flatMap(({ value = [] }) => value)
    .filter(({ name, card }) => {
      const words = wordsOf(name, card);
      return wanted.every((word) => words.includes(word));
    });
  const agents = found.slice(0, MAX_FOUND).map(({ name, address, card }) => {
    const tool = catalog.offered(address)?.tool;
    return { name: name.slice(0, 63), ...(tool ? { tool } : {}), description: summaryOf(card) };
  });
  const missing = listings.filter(({ value }) => !value);
  const notes = [
    ...missing.map(
      ({ fault }) => `One gateway was not searched. ${fault ? faultOf(fault).message : 'Try again soon.'}`,
    ),
    ...(found.length > MAX_FOUND ? [`${found.length - MAX_FOUND} more match. Add words to the query.`] : []),
    ...(agents.some(({ tool }) => !tool) ? [NO_TOOL] : []),
  ];
  const structuredContent = { agents, ...(notes.length > 0 ? { note: notes.join(' ') } : {}) };
  return {
    content: [{ type: 'text', text: JSON.stringify(structuredContent) }],
    structuredContent,
    isError: missing.length > 0 && missing.length === listings.length,
  };
}
