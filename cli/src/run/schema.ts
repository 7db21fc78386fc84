import { defaultDataDir } from '@tacet/runtime/files';
import { formatDuration } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printJson } from '../output.ts';

/** What each command's `--config` file may hold. */
const FILE_SCHEMAS: Readonly<Record<string, () => Promise<z.ZodObject>>> = {
  gateway: async () => (await import('./gateway.ts')).gatewayFileSchema,
  relay: async () => (await import('./relay.ts')).relayFileSchema,
  hub: async () => (await import('./hub.ts')).hubFileSchema,
  endpoint: async () => (await import('./endpoint.ts')).endpointFileSchema,
  proxy: async () => (await import('./calling.ts')).clientSchema,
};

export async function jsonSchemaOf(command: string): Promise<object> {
  const load = Object.hasOwn(FILE_SCHEMAS, command) ? FILE_SCHEMAS[command] : undefined;
  if (!load) throw new TacetError('CONFIG_ERROR', 'Name one of gateway, relay, hub, endpoint and proxy.');
  const withHint = (await load()).extend({
    $schema: z.string().optional().describe('Where an editor finds this schema.'),
  });
  return { title: `tacet ${command}`, ...z.toJSONSchema(withHint, { io: 'input', unrepresentable: 'any', override }) };
}

/** zod drops the default of a setting that is converted, such as a duration. This gives it as a user would write it. */
function override({ zodSchema, jsonSchema }: { zodSchema: z.core.$ZodTypes; jsonSchema: { default?: unknown } }): void {
  const { def } = zodSchema._zod;
  if (def.type !== 'default' || typeof def.defaultValue === 'object') return;
  const value = def.defaultValue;
  const spellings = typeof value === 'number' ? [formatDuration(value), value] : [value];
  jsonSchema.default = spellings.find((spelling) => z.safeParse(def.innerType, spelling).data === value);
  // A schema is shared, and this folder differs from user to user.
  if (value === defaultDataDir()) delete jsonSchema.default;
}

export const schema: Run = async ({ args }) => printJson(await jsonSchemaOf(args[0] ?? ''));
