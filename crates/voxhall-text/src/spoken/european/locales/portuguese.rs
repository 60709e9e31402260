use super::Locale;

#[rustfmt::skip]
pub(super) const PORTUGUESE: Locale = Locale {
    code: "pt",
    function_words: "a à ao as às até com como da das de dos e é em entre era está foi mais mas menos na nas não \
        nos os ou para pela por que são se sem",
    articles: "o do no ao pelo um seu meu nosso",
    feminine_endings: "a ã ção ções são sões dade gem gens ^vez ^vezes ^noite ^parte ^classe ^chave ^tarde ^mão \
        ^foto ^moto ^mulher ^mulheres ^flor ^flores ^luz ^luzes ^lei ^colher ^colheres",
    masculine_endings: "^dia ^mapa ^planeta ^problema ^tema ^sistema ^idioma ^poema ^clima grama ^coração \
        ^corações ^quilowatt-hora",
    ordinal_endings: ["°", "ª", "°s", "ªs"],
    decimals_as_number: 2,
    and: "e",
    of: "de",
    per: "por",
    to: "a",
    against: "a",
    out_of: "de",
    times: "vez|vezes",
    with_cents: "e",
    half: ["meio", "meia", "meio"],
    denominators: &[("3", "terço|terços")],
    signs: &[
        (",", "vírgula"), (".", "ponto"), ("+", "mais"), ("=", "igual a"), ("×", "vezes"), ("x", "por"),
        ("±", "mais ou menos"), ("<", "menor que"), (">", "maior que"), ("~ ≈", "cerca de"), ("&", "e"),
        ("§", "parágrafo"),
    ],
    months: "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    date_joiner: " de ",
    before_date: "em dia até desde",
    before_time: "às das",
    clock_words: "h hs horas",
    clock: ["{hours}", "{hour} e {minute}"],
    scales: &[
        ("milhão milhões mi", "milhão|milhões"), ("bilhão bilhões bi", "bilhão|bilhões"),
        ("trilhão trilhões", "trilhão|trilhões"),
    ],
    units: &[
        ("mm", "milímetro|milímetros"), ("cm", "centímetro|centímetros"), ("m", "metro|metros"),
        ("km", "quilômetro|quilômetros"), ("μm", "micrômetro|micrômetros"),
        ("m² m2", "metro quadrado|metros quadrados"), ("km² km2", "quilômetro quadrado|quilômetros quadrados"),
        ("cm² cm2", "centímetro quadrado|centímetros quadrados"), ("m³ m3", "metro cúbico|metros cúbicos"),
        ("cm³ cm3", "centímetro cúbico|centímetros cúbicos"), ("ha", "hectare|hectares"), ("ft", "pé|pés"),
        ("mg", "miligrama|miligramas"), ("g", "grama|gramas"), ("kg", "quilo|quilos"), ("t", "tonelada|toneladas"),
        ("ml mL", "mililitro|mililitros"), ("cl", "centilitro|centilitros"), ("l L", "litro|litros"),
        ("ms", "milissegundo|milissegundos"), ("s seg", "segundo|segundos"), ("min", "minuto|minutos"),
        ("h", "hora|horas"), ("km/h kph", "quilômetro por hora|quilômetros por hora"),
        ("mph", "milha por hora|milhas por hora"), ("%", "por cento"), ("‰", "por mil"), ("°", "grau|graus"),
        ("°C °c", "grau Celsius|graus Celsius"), ("°F", "grau Fahrenheit|graus Fahrenheit"), ("W", "watt|watts"),
        ("kW", "quilowatt|quilowatts"), ("kWh kwh", "quilowatt-hora|quilowatts-hora"), ("V", "volt|volts"),
        ("mV", "milivolt|milivolts"), ("Hz", "hertz"), ("kHz", "quilohertz"), ("MHz", "megahertz"),
        ("GHz", "gigahertz"), ("kcal", "quilocaloria|quilocalorias"), ("hPa", "hectopascal|hectopascais"),
        ("dB", "decibel|decibéis"), ("kB KB", "quilobyte|quilobytes"), ("MB", "megabyte|megabytes"),
        ("GB", "gigabyte|gigabytes"), ("TB", "terabyte|terabytes"),
    ],
    currencies: &[
        ("R$ BRL REAIS", "real|reais, centavo|centavos"), ("€ EUR EUROS", "euro|euros, centavo|centavos"),
        ("$ US$ USD DÓLARES", "dólar|dólares, centavo|centavos"), ("£ GBP", "libra|libras, pêni|pence"),
        ("CHF", "franco suíço|francos suíços, centavo|centavos"), ("¥ JPY", "iene|ienes"),
        ("₽ RUB", "rublo|rublos, copeque|copeques"), ("₹ INR", "rupia|rupias"),
    ],
    titles: &[
        ("sr.", "senhor"), ("sra.", "senhora"), ("srta.", "senhorita"), ("dr.", "doutor"), ("dra.", "doutora"),
        ("prof.", "professor"), ("profa.", "professora"), ("eng.", "engenheiro"), ("av.", "avenida"),
        ("p.ex.", "por exemplo"), ("aprox.", "aproximadamente"),
    ],
    labels: &[
        ("n.° n°", "número"), ("pág.", "página"), ("apto. ap.", "apartamento"), ("bl.", "bloco"),
        ("art.", "artigo"), ("cap.", "capítulo"), ("vol.", "volume"),
        ("tel.", "telefone"),
    ],
    closers: &[
        ("etc.", "etcétera"), ("a.C.", "antes de Cristo"), ("d.C.", "depois de Cristo"), ("ltda.", "limitada"),
    ],
    before_roman: "século séculos capítulo volume tomo",
};
