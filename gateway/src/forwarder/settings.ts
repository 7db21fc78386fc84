import { readSecret } from '@tacet/runtime/files';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';

const entry = z.strictObject({
  url: z.string().describe("The endpoint's URL, or that of the agent in which it is middleware."),
  secretFile: z
    .string()
    .optional()
    .describe('A file with the bearer secret that the endpoint requires of its gateway.'),
  ca: z.string().optional().describe("A PEM file with the authorities to trust for the endpoint's certificate."),
});

export type EndpointEntry = z.output<typeof entry>;

/** One of a gateway's `endpoints`. A bare URL stands for `{ url }`. */
export const endpointEntry = z.union([z.string().transform((url): EndpointEntry => ({ url })), entry], {
  error: 'must be a URL, or an object with the key url',
});

/** The secret between a gateway and an endpoint, as either reads it. */
export function readLinkSecret(file: string | undefined): string | undefined {
  const secret = file === undefined ? undefined : readSecret(file, "endpoint's secret");
  if (secret === undefined || /^[\x21-\x7e]{1,1024}$/.test(secret)) return secret;
  throw new TacetError('CONFIG_ERROR', `The secret in ${file} must be one word of ASCII, with no "Bearer" before it.`);
}
