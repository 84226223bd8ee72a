// Just enough of SQL's lexical rules to colour a script and to find its parameters.

const KEYWORDS =
  `all and as asc between by case cast catalog comment create cross desc distinct else
  end enforced except exists false for from full group having in index inner insert intersect
  interval into is join key left like limit materialized not null of offset on or order outer over
  partition primary right select set table then true union using values view watermark when where
  with`.split(/\s+/);

const PATTERNS = {
  comment: /--.*|\/\*[^]*?(?:\*\/|$)/,
  string: /'[^']*'?/,
  parameter: /\$\d+/,
  keyword: new RegExp(`(?:${KEYWORDS.join("|")})\\b`),
  plain: /`[^`]*`?|"[^"]*"?|\w+|[^]/,
};
const TOKEN = new RegExp(
  Object.values(PATTERNS)
    .map(({ source }) => `(${source})`)
    .join("|"),
  "giu",
);
const KINDS = Object.keys(PATTERNS);

/** @typedef {{kind: string, text: string, start: number}} Token */

/**
 * Every character belongs to exactly one token.
 * @param {string} sql
 * @returns {Token[]}
 */
export function tokenize(sql) {
  return [...sql.matchAll(TOKEN)].map((match) => ({
    kind: KINDS.find((_, index) => match[index + 1] !== undefined) ?? "plain",
    text: match[0],
    start: match.index,
  }));
}
