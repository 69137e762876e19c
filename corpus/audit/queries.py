"""The usual questions, by name. Each is plain SQL over the views, to copy and adapt."""

QUERIES = {
    "datasets": """
        SELECT dataset, read, kept, duplicates, leaks, unscorable, points, point_share, draw_share, repeats
        FROM datasets ORDER BY draw_share DESC, dataset""",
    "tiers": "FROM tiers",
    "mixture": "FROM mixture ORDER BY draw_share DESC, dataset, tier",
    "repeats": """
        SELECT dataset, points, draw_share, repeats FROM datasets WHERE kept > 0
        ORDER BY repeats DESC, dataset""",
    "groups": "FROM groups ORDER BY members DESC, group_id LIMIT 100",
    "roles": """
        SELECT dataset, count(*) AS groups, max(members) AS largest,
            sum(COLUMNS('^(targets|past|known|categorical|rejected)$'))::BIGINT
        FROM groups GROUP BY dataset ORDER BY sum(past + known) DESC, groups DESC, dataset""",
    "rejections": """
        SELECT dataset, status, count(*) AS series, min(item_id) AS example FROM rejections
        GROUP BY ALL ORDER BY series DESC, dataset, status""",
    "duplicates": "SELECT series_id, dataset, item_id, matched FROM duplicates ORDER BY dataset, item_id",
    "leaks": "SELECT series_id, dataset, item_id, matched, transform FROM leaks ORDER BY dataset, item_id",
    "missing": """
        SELECT series_id, dataset, item_id, length, missing / length AS missing_share FROM series
        WHERE status = 'kept' AND missing > 0 ORDER BY missing_share DESC, series_id LIMIT 100""",
    "sentinels": """
        SELECT dataset, sentinel, count(*) AS series, sum(sentinel_count) AS cells, min(item_id) AS example
        FROM series WHERE status = 'kept' AND sentinel IS NOT NULL
        GROUP BY ALL ORDER BY cells DESC, dataset, sentinel""",
    "longest": """
        SELECT series_id, dataset, item_id, freq, length, tier FROM series WHERE status = 'kept'
        ORDER BY length DESC, series_id LIMIT 100""",
    "frequencies": """
        SELECT freq, count(DISTINCT dataset) AS datasets, count(*) AS series, sum(length - missing) AS points
        FROM series WHERE status = 'kept' AND origin = 'real' GROUP BY ALL ORDER BY points DESC, freq""",
    "domains": """
        SELECT domain, count(*) AS datasets, sum(points) AS points, sum(draw_share) AS draw_share
        FROM datasets WHERE origin = 'real' GROUP BY ALL ORDER BY draw_share DESC, domain""",
    "licences": """
        SELECT licence, count(*) AS datasets, sum(draw_share) AS draw_share,
            string_agg(dataset, ', ' ORDER BY dataset) AS names
        FROM datasets WHERE origin = 'real' GROUP BY ALL ORDER BY draw_share DESC, licence""",
    "families": """
        SELECT family, count(*) AS series, sum(length) AS points, avg(entropy) AS entropy,
            avg(predictability) AS predictability
        FROM series WHERE status = 'kept' AND origin = 'synthetic' GROUP BY ALL ORDER BY family""",
    "changes": "FROM changes ORDER BY dataset, item_id",  # needs a corpus to compare
}
