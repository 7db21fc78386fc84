/** What a model is told of each tool, and what it may pass. */
import { randomUUID } from 'node:crypto';
import type { Tool } from '@modelcontextprotocol/server';
import { type Json, type JsonObject, objectsIn, textOf } from '@tacet/shared/a2a';
import { z } from 'zod';

const MAX_DESCRIPTION_CHARS = 2000;

const id = z.string().trim().max(4096);

const file = z
  .strictObject({
    name: z.string().max(1024).optional(),
    mediaType: z.string().max(255).optional(),
    text: z.string().optional().describe('The content, if it is text.'),
    base64: z.string().optional().describe('The content, if it is not.'),
  })
  .refine(({ text, base64 }) => (text && base64 ? false : (text ?? base64) !== undefined), 'needs text or base64')
  .refine(({ base64 = '' }) => /^[\w+/\s-]*={0,2}$/.test(base64.trimEnd()), 'has base64 that is not base64');

export const sendArguments = z
  .strictObject({
    text: z.string().optional().describe('The message.'),
    data: z.record(z.string(), z.unknown()).optional().describe('Structured input, as a JSON object.'),
    files: z.array(file).max(256).optional().describe('Files, each with its content. Paths and URLs are not read.'),
    conversation: id
      .optional()
      .describe("From this agent's earlier answer, to go on from it. Leave out to start anew."),
    task: id.optional().describe("From this agent's earlier answer, to reply to a task that waits for input."),
  })
  .refine(({ text, data, files }) => text || data || files?.length, 'Give text, data or files.');

type SendArguments = z.output<typeof sendArguments>;

export const taskArguments = z.strictObject({
  agent: z.string().trim().describe("The name of the agent's tool."),
  task: id.min(1).describe("From that agent's answer."),
});

export const searchArguments = z.strictObject({
  query: z
    .string()
    .max(1024)
    .optional()
    .describe("Words that must all be in an agent's name, description or skills. Leave out to list all."),
});

function schemaOf(schema: z.ZodType): Tool['inputSchema'] {
  const { $schema: _, ...json } = z.toJSONSchema(schema, { io: 'input' });
  return json as Tool['inputSchema'];
}

export const OWN_TOOLS = {
  tacet_get_task: {
    title: "Wait for an agent's task",
    description: "Waits for a task that an agent's tool left running, and returns its answer or how far it has come.",
    inputSchema: schemaOf(taskArguments),
    annotations: { readOnlyHint: true },
  },
  tacet_cancel_task: {
    title: "Cancel an agent's task",
    description: 'Asks an agent to cancel a task that is running or waits for input.',
    inputSchema: schemaOf(taskArguments),
    annotations: { idempotentHint: true },
  },
  tacet_search_agents: {
    title: 'Search for agents',
    description:
      "Finds agents at this server's gateways by name, description or skill, and says which tool calls each.",
    inputSchema: schemaOf(searchArguments),
    annotations: { readOnlyHint: true },
  },
} satisfies Record<string, Omit<Tool, 'name'>>;

const SEND_SCHEMA = schemaOf(sendArguments);

/** A card's words on one line, without the characters that a model reads and the user who approves a tool cannot see. */
function visible(value: Json | undefined, most: number): string {
  const text = textOf(value)
    .slice(0, 2 * most)
    .replace(/\s+/g, ' ')
    .replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}\u{e0000}-\u{e01ef}]/gu, '')
    .trim();
  return text.length > most ? `${text.slice(0, most - 1).replace(/\p{Cs}$/u, '')}…` : text;
}

/** A card's description and skills, as far as they fit. */
export function summaryOf(card: JsonObject): string {
  const lines = [visible(card.description, 800)];
  const skills = objectsIn(card.skills);
  if (skills.length > 0) lines.push('Skills:');
  for (const [index, skill] of skills.entries()) {
    const [example] = Array.isArray(skill.examples) ? skill.examples : [];
    const said = [visible(skill.description, 300), example && `Example: ${visible(example, 100)}`].filter(Boolean);
    const line = `- ${visible(skill.name || skill.id, 80)}: ${said.join(' ')}`;
    if ([...lines, line].join('\n').length > MAX_DESCRIPTION_CHARS - 150) {
      lines.push(`- and ${skills.length - index} more`);
      break;
    }
    lines.push(line);
  }
  return lines.join('\n');
}

export function agentTool(name: string, card: JsonObject | undefined): Tool {
  const about = card ? `Its card says:\n${summaryOf(card)}` : 'Its card has not arrived, so its skills are not known.';
  return { name, description: `Sends a message to the agent "${name}". ${about}`, inputSchema: SEND_SCHEMA };
}

/** The A2A message for a tool's arguments. */
export function messageFor({ text, data, files = [], conversation, task }: SendArguments): JsonObject {
  const parts: JsonObject[] = text ? [{ text }] : [];
  if (data) parts.push({ data: data as JsonObject });
  for (const { name = '', mediaType, text, base64 } of files) {
    // The folder stays out of the name, since it often holds the user's.
    const filename = name.split(/[/\\]/).at(-1);
    parts.push({
      raw: (base64 ? Buffer.from(base64, 'base64') : Buffer.from(text ?? '')).toString('base64'),
      mediaType: mediaType || (base64 ? 'application/octet-stream' : 'text/plain'),
      ...(filename ? { filename } : {}),
    });
  }
  return { messageId: randomUUID(), role: 'ROLE_USER', parts, contextId: conversation ?? '', taskId: task ?? '' };
}
