/** The file of names for an audit's tree. */
import { publicKeySchema } from '@tacet/ca2a/credentials';
import type { TrustedSigner } from '@tacet/ca2a/records';
import { readConfig } from '@tacet/runtime/config-file';
import { TacetError } from '@tacet/shared/errors';

/**
 * Reads `NAME: KEY` or `NAME: [KEY, KEY]` into a name for each key. An agent calls under one key and has its records
 * signed by another, so a signer that the auditor has tied to one agent alone shares that agent's name.
 */
export function readNames(file: string, signers: readonly TrustedSigner[] = []): Map<string, string> {
  const refuse = (message: string): never => {
    throw new TacetError('CONFIG_ERROR', `${file}: ${message}`);
  };
  const names = new Map<string, string>();
  for (const [name, keys] of Object.entries(readConfig(file, 'file of names'))) {
    const shown = JSON.stringify(name);
    if (!/^[^\p{C}\p{Zl}\p{Zp}]{1,128}$/u.test(name))
      refuse(`The name ${shown} must have 1 to 128 printable characters.`);
    for (const text of [keys].flat()) {
      const key =
        publicKeySchema.safeParse(String(text).trim().toLowerCase()).data ??
        refuse(`Give ${shown} a public key of 64 hex digits, or a list of them, as in "planner: [KEY, KEY]".`);
      const other = names.get(key) ?? name;
      if (other !== name) refuse(`${JSON.stringify(other)} and ${shown} have the same key. Give it one name.`);
      names.set(key, name);
    }
  }
  for (const { key, subject } of signers) {
    if (!subject || signers.some((other) => other.key === key && other.subject !== subject)) continue;
    const name = names.get(subject) ?? names.get(key);
    for (const each of [key, subject]) if (name && !names.has(each)) names.set(each, name);
  }
  return names;
}
